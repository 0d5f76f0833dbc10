"""What is fetched or made for units to run and read: models, builds and images."""
