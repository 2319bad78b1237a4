"""The warning and the error that jaxreg defines, and help with wording messages."""

from collections.abc import Sequence
from typing import Any


class ConvergenceWarning(UserWarning):
    """Some fits ended before their optimality certificate was met."""


class SeparationError(ValueError):
    """Unpenalized columns separate the classes, so the objective has no minimum."""


def listing(names: Sequence[Any], most: int = 8) -> str:
    """Quote the first few of `names`."""
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
