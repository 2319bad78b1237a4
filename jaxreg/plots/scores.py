"""Scores: along lambda, over l1 ratios, and over the steps of a search."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib import colormaps
lazy from matplotlib.axes import Axes

from jaxreg.plots.axes import FAINT, evenly_spaced, lambda_axis, prepare, short

COUNT_TICKS = 9
MOST_MOVES = 30


def plot_curve(
    ax: Axes | None, curve: Any, chosen: dict[str, float], metric: str, title: str
) -> Axes:
    """Draw a curve's `mean` and `se` at its `lambdas`, with `n_nonzero` along the top."""
    ax = prepare(ax, title)
    lambda_axis(ax, curve.lambdas)
    points: dict[str, Any] = {"fmt": "o", "color": "C3", "markersize": 3, "clip_on": False}
    ax.errorbar(curve.lambdas, curve.mean, np.nan_to_num(curve.se), ecolor=FAINT, **points)
    for (name, lam), style in zip(chosen.items(), ("--", ":"), strict=True):
        label = f"{name} = {lam:.3g}"
        ax.axvline(lam, color="0.2", linestyle=style, linewidth=1, label=label, clip_on=False)
    ax.set_ylabel(f"cross-validated {metric}")
    ax.legend(frameon=False)
    order = np.argsort(curve.lambdas)
    ticks = order[evenly_spaced(len(order), COUNT_TICKS)]
    top = ax.secondary_xaxis("top")
    top.set_xticks(curve.lambdas[ticks], list(map(str, curve.n_nonzero[ticks])))
    top.tick_params(which="minor", top=False, labeltop=False)
    top.set_xlabel("nonzero coefficients")
    return ax


def plot_grid(
    ax: Axes | None, curves: Sequence[Any], best: tuple[float, float], metric: str
) -> Axes:
    """Draw each curve's `mean` at its `lambdas`, and mark the `best` lambda and score."""
    ax = prepare(ax, "Scores by l1 ratio" + " and gamma" * (curves[0].gamma is not None))
    lambda_axis(ax, np.concatenate([curve.lambdas for curve in curves]))
    ranked = sorted(curves, key=lambda curve: (curve.l1_ratio, curve.gamma))
    for curve, shade in zip(ranked, np.linspace(0, 0.9, len(curves)), strict=True):
        order, label = np.argsort(curve.lambdas), f"l1_ratio {curve.l1_ratio:g}"
        label += "" if curve.gamma is None else f", gamma {curve.gamma:g}"
        color = colormaps["viridis"](shade)
        ax.plot(curve.lambdas[order], curve.mean[order], color=color, label=label)
    ax.plot(*best, "*", color="C3", markersize=11, label="best", clip_on=False)
    ax.set_ylabel(f"cross-validated {metric}")
    ax.legend(frameon=False)
    return ax


def plot_history(ax: Axes | None, history: np.ndarray) -> Axes:
    """Draw the deviance at each step, and mark the least."""
    ax = prepare(ax, "Tuning the penalty factors")
    ax.plot(history)
    ax.plot(np.nanargmin(history), np.nanmin(history), "*", color="C3", markersize=11, label="best")
    ax.locator_params("x", integer=True)
    ax.set(xlabel="step", ylabel="cross-validated deviance")
    ax.legend(frameon=False)
    return ax


def plot_steps(ax: Axes | None, moves: Sequence[str], scores: np.ndarray, name: str) -> Axes:
    """Draw a criterion after each of a search's `moves`."""
    ax = prepare(ax, "Stepwise selection")
    ax.plot(scores, "o-", markersize=4)
    shown = evenly_spaced(len(moves), MOST_MOVES)
    labels = [short(moves[k]) for k in shown]
    ax.set_xticks(shown, labels, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
    ax.set_ylabel(name)
    return ax
