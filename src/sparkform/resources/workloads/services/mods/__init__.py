"""Images with a service's mods and vocabulary in them, so that a start needs no network."""
