"""One URL for the fleet: HAProxy on each host, and the queues where requests wait for a model."""
