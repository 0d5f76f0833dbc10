"""Which keys each host takes, and which have been retired: a gateway's, and a service's own."""
