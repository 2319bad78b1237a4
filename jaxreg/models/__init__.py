"""The everyday functions and their results."""
