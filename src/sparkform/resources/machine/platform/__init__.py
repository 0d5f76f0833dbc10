"""What a host is: its hardware, its system's versions, and who else uses it."""
