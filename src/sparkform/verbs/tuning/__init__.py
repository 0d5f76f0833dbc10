"""Try other settings in a service's place, and find the fastest."""
