"""The units that an owner declares in a deploy."""
