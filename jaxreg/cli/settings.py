"""The options that several commands share, in groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self


@dataclass(frozen=True)
class Group:
    """Some of a command's options, under their own names."""

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> Self:
        """Pick this group's options; one that the command lacks keeps its default."""
        names = options.keys() & {field.name for field in fields(cls)}
        return cls(**{name: options[name] for name in names})


@dataclass(frozen=True)
class Source(Group):
    """A file, and what overrules the way it is read."""

    data: Path
    encoding: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    decimal: str | None = None
    na: str | None = None


@dataclass(frozen=True)
class Question(Group):
    """What is to be modelled, and from which columns."""

    target: str | None = None
    formula: str | None = None
    drop: Sequence[str] | None = None
    categorical: Sequence[str] | None = None
    weights: str | None = None
    offset: str | None = None
    groups: str | None = None
    family: str | None = None
    positive_class: str | None = None
