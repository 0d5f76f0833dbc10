"""What every program on a host shares: the protocol, jobs, the deploy lock and records."""
