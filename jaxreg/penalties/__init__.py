"""Penalties: their protocol, and one module for each implementation."""
