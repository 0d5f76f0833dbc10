"""What runs around an app's container."""
