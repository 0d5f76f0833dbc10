"""Settings for the programs that people use a fleet with."""
