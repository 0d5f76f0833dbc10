"""One URL for the fleet: HAProxy on each host, and the door where requests wait for a model."""
