"""One model's coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from jaxreg.plots.axes import prepare, short

MOST_BARS = 30


def plot_coefficients(ax: Axes | None, names: Sequence[str], coef: np.ndarray, title: str) -> Axes:
    """Draw the largest nonzero entries of `coef` (p,) as bars."""
    count = np.count_nonzero(coef)
    shown = np.argsort(-np.abs(coef), kind="stable")[: min(count, MOST_BARS)][::-1]
    ax = prepare(ax, title, 1.8 + 0.22 * len(shown))
    places = np.arange(len(shown))
    ax.barh(places, coef[shown], color=["C0" if coef[j] > 0 else "C3" for j in shown])
    ax.set_yticks(places, [short(names[j]) for j in shown], parse_math=False)
    ax.margins(y=0.02)
    ax.axvline(0, color="0.3", linewidth=0.6)
    largest = f"the {len(shown)} largest shown; " * int(count > len(shown))
    ax.set_xlabel(f"coefficient, in its column's units\n({largest}{count} of {len(coef)} nonzero)")
    return ax


def plot_intervals(ax: Axes | None, table: Any, title: str) -> Axes:
    """Draw a table's `coef` between `ci_low` and `ci_high`, for the largest of its `statistic`."""
    count = len(table)
    table = table.iloc[np.sort(np.argsort(-table["statistic"].abs().to_numpy())[:MOST_BARS])[::-1]]
    ax, places = prepare(ax, title, 1.8 + 0.25 * len(table)), np.arange(len(table))
    ax.hlines(places, table["ci_low"], table["ci_high"], color="C0")
    ax.plot(table["coef"], places, "o", color="C0", markersize=4)
    ax.set_yticks(places, list(map(short, table.index)), parse_math=False)
    ax.axvline(0, color="0.3", linewidth=0.6)
    shown = f"\n(the {len(table)} most significant of {count})" * (count > len(table))
    ax.set_xlabel(f"coefficient and 95% interval, in its column's units{shown}")
    return ax
