"""What `status` shows. It changes nothing."""
