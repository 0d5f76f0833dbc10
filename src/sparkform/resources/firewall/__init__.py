"""Whether a firewall stands between a service and those who need it, and the filters around it."""
