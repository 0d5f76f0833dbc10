"""Take measurements on a host."""
