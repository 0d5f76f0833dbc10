"""Docker's daemon, and the CDI spec by which it finds the GPU."""
