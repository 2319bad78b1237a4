"""Predictions beside what happened."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from jaxreg.plots.axes import FAINT, prepare, scatter, short

MOST_NAMED_CLASSES = 12


def plot_predicted(ax: Axes | None, actual: np.ndarray, predicted: np.ndarray) -> Axes:
    """Draw each row (n,), and the line on which a perfect model would lie."""
    ax = prepare(ax, "Predicted against actual")
    scatter(ax, actual, predicted)
    ax.axline((actual[0], actual[0]), slope=1, color="0.3", linewidth=0.8)
    ax.set(xlabel="actual", ylabel="predicted")
    return ax


def _curves(ax: Axes, curves: Mapping[str, Any], x: str, y: str, style: str) -> Axes:
    lines = [ax.plot(curve[x], curve[y], drawstyle=style)[0] for curve in curves.values()]
    if len(lines) <= MOST_NAMED_CLASSES:
        for text in ax.legend(lines, list(map(short, curves)), frameon=False).get_texts():
            text.set_parse_math(False)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return ax


def plot_roc(ax: Axes | None, curves: Mapping[str, Any]) -> Axes:
    """Draw each class's `recall` against its `false_positive_rate`."""
    ax = prepare(ax, "ROC curve")
    ax.plot([0, 1], [0, 1], color=FAINT, linestyle="--", linewidth=0.8)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    return _curves(ax, curves, "false_positive_rate", "recall", "default")


def plot_precision_recall(ax: Axes | None, curves: Mapping[str, Any]) -> Axes:
    """Draw each class's `precision` against its `recall`."""
    ax = prepare(ax, "Precision and recall")
    ax.set(xlabel="recall", ylabel="precision")
    return _curves(ax, curves, "recall", "precision", "steps-pre")


def plot_confusion(ax: Axes | None, confusion: Any) -> Axes:
    """Draw a table of counts, with actual classes down and predicted ones across."""
    ax, counts = prepare(ax, "Confusion matrix"), confusion.to_numpy()
    ax.imshow(counts, cmap="Blues", vmin=0, vmax=1.6 * counts.max())
    if len(counts) <= MOST_NAMED_CLASSES:
        labels, size = [short(str(label)) for label in confusion.index], min(11, 75 / len(counts))
        ax.set_xticks(range(len(labels)), labels, rotation=45 * (len(labels) > 3), parse_math=False)
        ax.set_yticks(range(len(labels)), labels, parse_math=False)
        for (row, column), count in np.ndenumerate(counts):
            ax.text(column, row, f"{count:.7g}", ha="center", va="center", fontsize=size)
    ax.set(xlabel="predicted", ylabel="actual")
    return ax
