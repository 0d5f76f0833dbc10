"""Which fleet a host belongs to, and which machine it is."""
