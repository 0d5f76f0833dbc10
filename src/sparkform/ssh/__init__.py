"""How every verb reaches a host: through the system's own `ssh`, with one login."""
