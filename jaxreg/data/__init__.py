"""Check what the caller gave, and turn it into what the engine takes."""
