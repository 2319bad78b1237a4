"""A result's summary, as lines and tables that print as text or as HTML."""

from collections.abc import Sequence
from html import escape
from typing import Any, Self
from unicodedata import east_asian_width

import numpy as np

from jaxreg.models.schema import Schema

MOST_COEFFICIENTS = 20
MOST_LAMBDAS = 6
MOST_CLASSES = 10

Table = list[Sequence[str]]  # the first row is a header if its first cell is empty
Summary = list[str | Table]


def _width(text: str) -> int:
    """Count the cells that a terminal gives to `text`: two for an East Asian letter."""
    return len(text) + sum(east_asian_width(letter) in "WF" for letter in text)


def as_text(summary: Summary) -> str:
    """Align each table's first column to the left and the others to the right."""
    lines = []
    for block in summary:
        if isinstance(block, str):
            lines.append(block)
            continue
        widths = [max(map(_width, column)) for column in zip(*block, strict=True)]
        for first, *rest in block:
            gaps = [
                " " * (width - _width(cell))
                for cell, width in zip((first, *rest), widths, strict=True)
            ]
            lines.append(
                "  ".join(["", first + gaps[0], *map(str.__add__, gaps[1:], rest, strict=True)])
            )
    return "\n".join(lines)


def _inert(text: str) -> str:
    # A notebook would typeset anything between two dollar signs of one text node.
    return escape(text).replace("$", "<span>$</span>")


def as_html(summary: Summary) -> str:
    """Make paragraphs and tables, in which the user's text stays text."""

    def row(cells: Sequence[str], tag: str) -> str:
        rest = "".join(f"<{tag}>{_inert(cell)}</{tag}>" for cell in cells[1:])
        return f'<tr><th style="text-align: left">{_inert(cells[0])}</th>{rest}</tr>'

    def part(block: str | Table) -> str:
        if isinstance(block, str):
            return f"<p>{_inert(block)}</p>"
        rows = (row(cells, "td" if k or cells[0] else "th") for k, cells in enumerate(block))
        return f"<table>{''.join(rows)}</table>"

    return f"<div><strong>{part(summary[0])}</strong>{''.join(map(part, summary[1:]))}</div>"


class Summarized:
    """Prints as its summary, which is HTML in a notebook."""

    def _summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._summary())

    def _repr_html_(self) -> str:
        return as_html(self._summary())


class Text(Summarized, str):
    """A summary as a string."""

    _blocks: Summary

    def __new__(cls, summary: Summary) -> Self:
        """Keep the blocks beside their text."""
        text = super().__new__(cls, as_text(summary))
        text._blocks = summary
        return text

    def __getnewargs__(self) -> Any:
        return (self._blocks,)

    def _summary(self) -> Summary:
        return self._blocks


def title(schema: Schema, l1_ratio: float | np.ndarray, gamma: float | None = None) -> str:
    """Name the penalty, the family and the class that is modelled."""
    ratio, *others = np.unique(l1_ratio).tolist()
    penalty = {1.0: "Lasso", 0.0: "Ridge"}.get(ratio, f"Elastic net with l1_ratio {ratio:g}")
    if others:
        penalty = "Elastic net with each target's own l1_ratio"
    modelled = "" if schema.classes is None else f", probability of class {schema.positive_class!r}"
    if schema.family.is_multiclass:
        modelled = f", {schema.family.n_classes} classes"
    relaxed = "" if gamma is None else f", relaxed with gamma {gamma:g}"
    return f"{penalty} ({schema.family.name}{modelled}){relaxed}"


def rows_used(schema: Schema) -> str:
    """Say what was fitted."""
    data = f"{schema.n_rows:,} rows"
    if schema.response_name is not None:
        data = f"Response {schema.response_name}; {data}"
    if schema.n_dropped:
        data += f", after dropping {schema.n_dropped:,} with missing values"
    return data


def status(schema: Schema, converged: bool | np.ndarray, kkt: float | np.ndarray) -> Summary:
    """Say what was fitted, and whether the fits are certified."""
    verdict = "Converged" if np.all(converged) else "NOT converged"
    return [rows_used(schema), f"{verdict}: kkt {np.max(kkt):.1e}"]


def number(value: float, digits: int = 4) -> str:
    """Format a cell, which is empty for NaN."""
    return "" if np.isnan(value) else f"{value:.{digits}g}"


def frame(table: Any, digits: int = 4) -> Table:
    """Tabulate a DataFrame of numbers."""
    pairs = zip(table.index, table.to_numpy(float), strict=True)
    rows = ([str(name), *(number(value, digits) for value in row)] for name, row in pairs)
    return [["", *map(str, table.columns)], *rows]


def targets(names: Sequence[str], columns: dict[str, np.ndarray]) -> Summary:
    """Tabulate some numbers (T,) for the first few targets."""
    shown = range(min(len(names), MOST_COEFFICIENTS))
    rows = [(names[t], *(f"{values[t]:.4g}" for values in columns.values())) for t in shown]
    more = [f"  ... and {len(names) - len(shown)} more"] * (len(names) > len(shown))
    return [f"{len(names)} target(s); .target(t) picks one:", [("", *columns), *rows], *more]


def coefficients(schema: Schema, coef: np.ndarray, intercept: Any, where: str = "") -> Summary:
    """List the intercept and the nonzero coefficients; the largest, if there are many."""
    values, size = np.atleast_2d(coef)[:MOST_CLASSES], np.abs(np.atleast_2d(coef)).max(axis=0)
    nonzero = np.flatnonzero(size)
    shown = np.sort(nonzero[np.argsort(-size[nonzero])[:MOST_COEFFICIENTS]])
    named = [
        ("Intercept", np.ravel(intercept)),
        *((schema.feature_names[j], values[:, j]) for j in shown),
    ]
    rows: Table = [(name, *(f"{x:.5g}" for x in own[:MOST_CLASSES])) for name, own in named]
    head = f"{len(nonzero)} of {len(size)} coefficients are nonzero{where}:"
    if schema.classes is not None and schema.family.is_multiclass:
        rows.insert(0, ("", *map(str, schema.classes[:MOST_CLASSES])))
        cut = f", in the first {MOST_CLASSES} classes" * (len(coef) > MOST_CLASSES)
        head = f"{len(nonzero)} of {len(size)} columns are in use{where}{cut}:"
    summary: Summary = [head, rows]
    if len(nonzero) > len(shown):
        summary.append(f"  ... and {len(nonzero) - len(shown)} of smaller magnitude")
    return summary
