"""The residual plots of a classical fit, from the table of its diagnostics."""

from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes
lazy from scipy.special import ndtri

from jaxreg.plots.axes import prepare, scatter, short

TREND_BINS = 10
NAMED_ROWS = 3


def _points(ax: Axes, x: Any, y: Any, table: Any, importance: Any) -> None:
    """Draw the rows, and name those of most `importance`."""
    x, y = np.asarray(x), np.asarray(y)
    scatter(ax, x, y)
    ranked = np.argsort(-np.abs(np.asarray(importance)))[:NAMED_ROWS]
    style: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small"}
    for row in ranked[np.isfinite(y[ranked])]:
        label = short(str(table.index[row]))
        ax.annotate(label, (x[row], y[row]), (3, 2), parse_math=False, **style)


def _against_fitted(ax: Axes, table: Any, values: Any, label: str) -> Axes:
    """Draw `values`, with a line through their means in bins."""
    x, y = table["fitted"].to_numpy(), np.asarray(values)
    _points(ax, x, y, table, y)
    order = np.argsort(x)
    order = order[np.isfinite(y[order])]
    if len(order) >= 2 * TREND_BINS:
        bins = np.array_split(order, min(TREND_BINS, len(order) // 10))
        ax.plot([x[own].mean() for own in bins], [y[own].mean() for own in bins], color="C3")
    ax.set(xlabel="fitted value", ylabel=label)
    return ax


def _residuals(ax: Axes | None, table: Any, rank: int) -> Axes:
    ax = prepare(ax, "Residuals against fitted")
    ax.axhline(0, color="0.3", linewidth=0.6)
    return _against_fitted(ax, table, table["residual"], "residual")


def _qq(ax: Axes | None, table: Any, rank: int) -> Axes:
    name = "deviance_residual" if "deviance_residual" in table else "standardized"
    ax, table = prepare(ax, "Normal Q-Q"), table.dropna(subset=name).sort_values(name)
    ax.axline((0, 0), slope=1, color="0.3", linewidth=0.6)
    if n := len(table):
        _points(ax, ndtri((np.arange(n) + 0.5) / n), table[name], table, table[name])
    ax.set(xlabel="normal quantile", ylabel=name.removesuffix("_residual") + " residual")
    return ax


def _scale_location(ax: Axes | None, table: Any, rank: int) -> Axes:
    ax, size = prepare(ax, "Scale-location"), table["standardized"].abs() ** 0.5
    return _against_fitted(ax, table, size, "√|standardized residual|")


def _leverage(ax: Axes | None, table: Any, rank: int) -> Axes:
    ax = prepare(ax, "Residuals against leverage")
    _points(ax, table["leverage"], table["standardized"], table, table["cooks_distance"])
    ax.axhline(0, color="0.3", linewidth=0.6)
    ax.set(xlabel="leverage", ylabel="standardized residual", ylim=ax.get_ylim())
    ax.set_xlim(0, ax.get_xlim()[1])
    leverage = np.linspace(0, min(ax.get_xlim()[1], 1), 100)[1:]
    for distance, style in ((0.5, "--"), (1, ":")):
        reach = np.sqrt(distance * rank * (1 - leverage) / leverage)
        x, y = np.r_[leverage, np.nan, leverage], np.r_[reach, np.nan, -reach]
        if reach[-1] < np.abs(ax.get_ylim()).max():
            ax.plot(x, y, style, color="C3", linewidth=0.8, label=f"Cook's distance {distance}")
            ax.legend(frameon=False, fontsize="small")
    return ax


def _cooks_distance(ax: Axes | None, table: Any, rank: int) -> Axes:
    ax, distance = prepare(ax, "Cook's distance"), table["cooks_distance"]
    _points(ax, np.arange(len(table)), distance, table, distance)
    ax.set(xlabel="row, by position", ylabel="Cook's distance")
    return ax


PANELS = {
    "residuals": _residuals,
    "qq": _qq,
    "scale_location": _scale_location,
    "leverage": _leverage,
    "cooks_distance": _cooks_distance,
}
