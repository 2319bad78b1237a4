"""Read y as numbers, counts or classes."""

from typing import Any

import numpy as np

from jaxreg.data.reader import RowReader
from jaxreg.data.values import as_real
from jaxreg.errors import listing
from jaxreg.families.base import MAX_CLASS_COUNT

# Squared errors have to fit in a float64, with room for sums and tolerances.
Y_RANGE = (1e-100, 1e100)


def read_two_classes(
    reader: RowReader, y: Any, weights: np.ndarray, positive_class: Any
) -> tuple[np.ndarray, np.ndarray, Any]:
    """Return y (n,) as 1 for the positive class and else 0, the two classes, and that one."""
    classes, codes = reader.labels(y, "y")
    labels = classes.tolist()
    if len(labels) > 2:
        raise ValueError(
            f"The binomial family needs two classes, but y has {len(labels)}: {listing(labels)}. "
            'Use family="multinomial" for more.'
        )
    present = np.unique(codes[weights > 0])
    if len(present) < 2:
        among = " among the rows with positive weight" if len(labels) == 2 else ""
        raise ValueError(f"y has only one class{among}, {labels[present[0]]!r}; two are needed.")
    if positive_class is not None and positive_class not in labels:
        raise ValueError(
            f"positive_class={positive_class!r} is not one of the labels, {listing(labels)}."
        )
    positive = 1 if positive_class is None else labels.index(positive_class)
    return (codes == positive).astype(float), classes, labels[positive]


def read_many_classes(reader: RowReader, y: Any, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return each row's position among the classes that have weight, and those classes."""
    classes, codes = reader.labels(y, "y")
    present = np.bincount(codes, weights) > 0
    classes, codes = classes[present], np.maximum(np.cumsum(present) - 1, 0)[codes]
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class with weight, {classes.tolist()[0]!r}; two are needed."
        )
    if classes.dtype.kind == "f" and np.any(classes % 1) and len(classes) > max(len(codes) / 2, 10):
        raise ValueError(
            f"y has {len(classes):,} different numbers, so it does not look like classes."
        )
    if len(classes) > MAX_CLASS_COUNT:
        raise ValueError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASS_COUNT:,}.")
    return codes.astype(float), classes


def check_counts(reader: RowReader, y: np.ndarray) -> None:
    """Refuse counts (n,) that are negative, or all 0."""
    if y.min() < 0:
        row = reader.row_labels()[np.argmax(y < 0)]
        raise ValueError(f"A count cannot be negative, but y is {y[y < 0][0]:g} in row {row}.")
    if not y.any():
        raise ValueError("Every count is 0, so no finite intercept is best.")


def read_numbers(reader: RowReader, y: Any, many: bool) -> tuple[np.ndarray, list[str] | None]:
    """Return y (n,), or if there may be `many` targets and it is a matrix, y (n, T) and names."""
    hint = ' (use family="binomial" or "multinomial" for classes)'
    if isinstance(y, str) or not many or np.ndim(y) != 2:
        return reader.numbers(y, "y", hint), None
    y = reader.keep(reader.given(y, "y"))
    # Each target's rows lie together in memory.
    values = np.array(as_real(y, "y" + hint), float, order="F")
    names = [str(name) for name in getattr(y, "columns", [f"y{t}" for t in range(values.shape[1])])]
    if not names:
        raise ValueError("y has no columns.")
    if not np.isfinite(values).all():
        row, target = np.argwhere(~np.isfinite(values))[0]
        raise reader.not_finite(f"Column {names[target]!r} of y", values[row, target], int(row))
    return values, names


def check_range(y: np.ndarray, offset: np.ndarray | None) -> None:
    """Refuse a target whose size, less the offset, is outside `Y_RANGE`."""
    response = np.atleast_2d(y.T if offset is None else y.T - offset)
    for largest in np.maximum(response.max(axis=1), -response.min(axis=1)):
        if largest and not Y_RANGE[0] <= largest <= Y_RANGE[1]:
            raise ValueError(
                f"The largest value of y (less any offset) is {largest:g}. Rescale y so that it "
                f"is between {Y_RANGE[0]:g} and {Y_RANGE[1]:g}."
            )
