"""The validated study that every method takes."""
