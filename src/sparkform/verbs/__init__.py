"""What is done with the resources: looking, measuring, pausing, updating and removing."""
