"""Whether a firewall stands between a service and those who need it. No rule is changed."""
