"""What the engines that run in Docker share."""
