"""A line for each column against lambda: coefficients, or selection frequencies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import LineCollection
lazy from scipy.optimize import isotonic_regression

from jaxreg.plots.axes import FAINT, lambda_axis, prepare, short

MOST_LABELS = 10
LABEL_GAP = 0.05  # as a share of the axes' height


def _spread_out(heights: np.ndarray) -> np.ndarray:
    """Move ascending heights in [0, 1] as little as keeps their labels apart."""
    steps = LABEL_GAP * np.arange(len(heights))
    return np.clip(isotonic_regression(heights - steps).x, 0, 1 - steps[-1]) + steps


def _name_line(ax: Axes, name: str, end: tuple[float, float], height: float, color: Any) -> None:
    """Write a name in the right margin, with a leader to its line's `end`."""
    ax.annotate(
        short(name),
        end,
        (1.04, height),
        textcoords="axes fraction",
        arrowprops={"arrowstyle": "-", "color": color, "linewidth": 0.5, "relpos": (0, 0.5)},
        annotation_clip=False,
        color=color,
        va="center",
        fontsize="small",
        parse_math=False,
    )


def plot_path(
    ax: Axes | None,
    lambdas: np.ndarray,
    values: np.ndarray,
    names: Sequence[str],
    label: str,
    title: str,
) -> Axes:
    """Draw `values` (L, p). The largest columns get a colour and a name, and the rest are grey."""
    ax, order = prepare(ax, title), np.argsort(-lambdas, kind="stable")
    lambdas, values = lambdas[order], values[order]
    sizes = np.abs(values)
    n_used = np.count_nonzero(sizes.any(axis=0))
    ranked = np.lexsort((-sizes.sum(axis=0), -sizes.max(axis=0)))[:n_used]
    named, others = ranked[:MOST_LABELS], ranked[MOST_LABELS:]
    lambda_axis(ax, lambdas)
    ax.set_ylabel(label)
    ax.axhline(0, color="0.3", linewidth=0.6)
    if len(others):
        segments = [np.column_stack([lambdas, values[:, j]]) for j in others]
        ax.add_collection(LineCollection(segments, colors=FAINT, linewidths=0.7, zorder=1))
    named = named[np.argsort(values[-1, named], kind="stable")]
    marker = "o" if len(lambdas) == 1 else None
    lines = [ax.plot(lambdas, values[:, j], marker=marker, label=names[j])[0] for j in named]
    if not lines:
        return ax
    low, high = ax.get_ylim()
    heights = _spread_out((values[-1, named] - low) / (high - low))
    for line, j, height in zip(lines, named, heights, strict=True):
        _name_line(ax, names[j], (lambdas[-1], values[-1, j]), height, line.get_color())
    return ax


def plot_stability(
    ax: Axes | None,
    lambdas: np.ndarray,
    frequency: np.ndarray,
    names: Sequence[str],
    threshold: float,
    title: str,
) -> Axes:
    """Draw selection frequencies (L, p), and the `threshold`."""
    ax = prepare(ax, title)
    ax.set_ylim(-0.02, 1.02)
    ax.axhline(threshold, color="0.3", linestyle="--", linewidth=0.8)
    return plot_path(ax, lambdas, frequency, names, "selection frequency", title)
