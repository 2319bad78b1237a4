"""Families: the base class, and one module for each built-in loss."""
