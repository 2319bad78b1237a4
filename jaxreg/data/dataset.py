"""Everything that the caller says about the rows and columns, checked together."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxreg.data.design import Design
from jaxreg.data.losses import check_losses
from jaxreg.data.reader import RowReader
from jaxreg.data.responses import (
    check_counts,
    check_range,
    read_many_classes,
    read_numbers,
    read_two_classes,
)
from jaxreg.data.sources import Sources
from jaxreg.data.values import as_real, decode_labels
from jaxreg.families.base import Family
from jaxreg.families.registry import check_offset, resolve_family


@dataclass(frozen=True)
class Dataset:
    """The data of one problem."""

    design: Design
    reader: RowReader  # for further arguments that go with these rows
    family: Family
    y: np.ndarray  # (n,) or (n, T); 1 for the positive class, or a class's position
    saturated_loss: np.ndarray | None  # (n,) each row's minimum loss, unless that is 0
    target_names: list[str] | None  # (T,)
    classes: np.ndarray | None  # (C,), in sorted order
    positive_class: Any
    weights: np.ndarray  # (n,), the largest near 1
    weight_unit: float  # what the given weights were divided by
    offset: np.ndarray | None  # (n,)
    offset_column: str | None
    penalty_factor: np.ndarray  # (p,)

    def labels(self) -> np.ndarray:
        """Return y (n,) as the caller gave it."""
        if self.classes is None:
            return self.y
        if self.family.is_multiclass:
            return self.classes[self.y.astype(int)]
        return decode_labels(self.y > 0, self.classes, self.positive_class)

    def each_target(self) -> list[Dataset]:
        """Return one problem for each target."""
        return [self] if self.y.ndim == 1 else [replace(self, y=y) for y in self.y.T]


def read_weights(reader: RowReader, weights: Any) -> tuple[np.ndarray, float]:
    """Return weights (n,) whose largest is near 1, and what they were divided by."""
    if weights is None:
        return np.ones(reader.n), 1.0
    weights = reader.numbers(weights, "weights")
    if weights.min() < 0:
        row = np.argmax(weights < 0)
        raise ValueError(f"weights must not be negative, but row {row} has {weights[row]:g}.")
    if weights.max() == 0:
        raise ValueError("The weights are all zero, so there is nothing to fit.")
    exponent = np.frexp(weights.max())[1] - 1
    return np.ldexp(weights, -exponent), float(np.ldexp(1.0, exponent))


def read_bounds(lower: Any, upper: Any, design: Design) -> tuple[np.ndarray, np.ndarray] | None:
    """Return each coefficient's bounds (p,), or None if there are none."""
    names, bounds = design.names, []
    for what, given, sign in (("lower", lower, -1), ("upper", upper, 1)):
        unbounded = sign * np.inf
        given = design.in_column_order(unbounded if given is None else given, what, unbounded)
        values = as_real(given, what).astype(float)
        if values.shape not in ((), (len(names),)):
            raise ValueError(
                f"{what} must be one number, or one for each of the {len(names)} columns, but its "
                f"shape is {values.shape}."
            )
        values = np.broadcast_to(values, len(names))
        if (wrong := ~(sign * values >= 0)).any():
            raise ValueError(
                f"The bounds must admit 0, which is where the penalty draws a coefficient, but "
                f"{what} is {values[wrong][0]:g} for {names[wrong.argmax()]!r}. To move a bound, "
                "put that multiple of the column in the offset."
            )
        bounds.append(values)
    return None if np.isinf(np.array(bounds)).all() else (bounds[0], bounds[1])


def _read_penalty_factor(factor: Any, design: Design) -> np.ndarray:
    names = design.names
    if factor is None:
        return np.ones(len(names))
    factor = design.in_column_order(factor, "penalty_factor", 1.0)
    factor = as_real(factor, "penalty_factor").astype(float)
    if factor.shape != (len(names),):
        raise ValueError(
            f"penalty_factor must have one value for each of the {len(names)} columns, "
            f"but its shape is {factor.shape}."
        )
    if not (factor >= 0).all():
        column = np.argmin(factor >= 0)
        raise ValueError(
            "penalty_factor must not be negative or NaN, "
            f"but {names[column]!r} has {factor[column]:g}."
        )
    return factor


def make_dataset(
    sources: Sources,
    family: Any,
    *,
    positive_class: Any = None,
    weights: Any = None,
    offset: Any = None,
    penalty_factor: Any = None,
) -> Dataset:
    """Check the response, and what else goes with the design."""
    with jax.enable_x64(True):
        family = resolve_family(family, np.float64)
    design, reader, y, y_reader = sources[:4]
    weights, weight_unit = read_weights(reader, weights)
    offset_column = offset if isinstance(offset, str) else None
    offset = None if offset is None else reader.numbers(offset, "offset")
    if not weights.all():
        # Rows without weight may hold anything, so they must not set any scale.
        design = design.zeroed(weights == 0)
        offset = None if offset is None else np.where(weights == 0, 0, offset)
    if not family.is_quadratic and np.ndim(y) == 2 and np.shape(y)[1] > 1:
        raise ValueError(f'y has the shape {np.shape(y)}, but many targets need family="gaussian".')
    classes = saturated_loss = target_names = None
    if family.has_classes and not family.is_multiclass:
        y, classes, positive_class = read_two_classes(y_reader, y, weights, positive_class)
    elif positive_class is not None:
        raise ValueError('positive_class goes with family="binomial".')
    elif family.is_multiclass:
        check_offset(family, offset)
        y, classes = read_many_classes(y_reader, y, weights)
        family = replace(family, n_classes=len(classes))
    else:
        y, target_names = read_numbers(y_reader, y, family.is_quadratic)
        y[weights == 0] = y[weights.argmax()]
        if family.has_counts:
            check_counts(y_reader, y)
        check_range(y, offset)
        saturated_loss = (
            None if family.has_zero_minimum else check_losses(family, y, weights, offset)
        )
    return Dataset(
        design=design,
        reader=reader,
        family=family,
        y=y,
        saturated_loss=saturated_loss,
        target_names=target_names,
        classes=classes,
        positive_class=positive_class,
        weights=weights,
        weight_unit=weight_unit,
        offset=offset,
        offset_column=offset_column,
        penalty_factor=_read_penalty_factor(penalty_factor, design),
    )
