"""Check a caller's own loss on the data."""

import numpy as np

from jaxreg.families.base import Family


def check_losses(
    family: Family, y: np.ndarray, weights: np.ndarray, offset: np.ndarray | None
) -> np.ndarray:
    """Return each row's smallest loss (n,), if the loss is defined, convex and bounded below."""
    start = np.zeros_like(y) if offset is None else offset
    with np.errstate(all="ignore"):
        least = family.compute_saturated_loss(y)
        value, first, second = family.compute_derivatives(y, start)
    assert least is not None
    faults = {
        "it or its derivative is not finite": ~(np.isfinite(value) & np.isfinite(first)),
        "it is not convex": second < -1e-8 * np.fmax.reduce(np.abs(second)),
        "it has no lower bound, or is not defined at every eta": np.isnan(least),
    }
    for fault, rows in faults.items():
        if (rows := rows & (weights > 0)).any():
            row = rows.argmax()
            raise ValueError(
                f"The family's loss cannot be used on row {row} (y = {y[row]:g}, starting from "
                f"eta = {start[row]:g}): {fault}."
            )
    return least
