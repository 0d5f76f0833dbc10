"""Set, prove and trace links on a host."""
