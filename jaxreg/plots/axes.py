"""What the figures share. matplotlib is imported when the first one is drawn."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes

from jaxreg.errors import listing

LONGEST_LABEL = 32
MOST_POINTS = 3000
FAINT = "0.75"


def prepare(ax: Axes | None, title: str, height: float = 4.5) -> Axes:
    """Return `ax`, or the axes of a new figure, with a title."""
    if ax is None:
        ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")[1]
    ax.set_title(title, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def draw_panels(panels: Mapping[str, Callable[[Any], Axes]], ax: Any, kind: str | None) -> Any:
    """Draw one `kind` of panel on `ax`, or all of them on as many axes, which are returned."""
    if kind is not None:
        if kind not in panels:
            raise ValueError(f"kind must be one of {listing(list(panels))}, not {kind!r}.")
        return panels[kind](ax)
    if len(panels) == 1 or hasattr(ax, "plot"):
        return next(iter(panels.values()))(ax)
    if ax is None:
        rows, columns = (2, 2) if len(panels) == 4 else (1, len(panels))
        size = 4.4 * columns, 4 * rows
        _, ax = pyplot.subplots(rows, columns, figsize=size, layout="constrained")
    return np.array([draw(own) for draw, own in zip(panels.values(), np.ravel(ax), strict=True)])


def scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Draw points. Of very many, draw an even sample and the extremes."""
    ends = [np.argsort(own)[np.r_[:100, -100:0]] for own in (x, y) if len(x) > MOST_POINTS]
    shown = np.unique(np.concatenate([np.arange(0, len(x), -(-len(x) // MOST_POINTS)), *ends]))
    ax.plot(x[shown], y[shown], ".", alpha=max(0.25, min(1, 20 / len(shown) ** 0.6)), markersize=5)


def short(label: str) -> str:
    """Shorten a long name in the middle, since levels differ at the end."""
    label, half = " ".join(label.split()), LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"


def evenly_spaced(n: int, most: int) -> np.ndarray:
    """Return at most `most` of n positions, from the first to the last."""
    return np.unique(np.linspace(0, n - 1, most).round().astype(int))


def lambda_axis(ax: Axes, lambdas: np.ndarray) -> None:
    """Use a log scale that falls from left to right, and that has room for 0 if that is there."""
    positive = lambdas[lambdas > 0]
    if len(positive) == len(lambdas):
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=positive.min() if len(positive) else 1, linscale=0.5)
    ax.set_xlabel("lambda")
    high, low = lambdas.max(), lambdas.min()
    ax.set_xlim((high, low) if high > low else (2 * high or 1, low / 2))
