"""What every unit relies on: the agent, its user, earlyoom and the watch's timer."""
