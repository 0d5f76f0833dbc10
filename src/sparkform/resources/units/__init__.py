"""systemd units with a memory claim, a probe, a trial and a rollback. They know no model."""
