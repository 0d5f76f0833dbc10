"""All that knows the formats in which earlier releases stored things on a host."""
