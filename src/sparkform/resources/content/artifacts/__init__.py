"""What builds, images and models share: one host fetches each, and its peers copy it."""
