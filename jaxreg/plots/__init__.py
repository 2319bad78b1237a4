"""Figures, drawn from plain arrays. Nothing here fits anything."""
