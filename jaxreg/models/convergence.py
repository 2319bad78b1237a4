"""Say which fits were not certified, and what to do about it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxreg.drivers.driver import PathResult
from jaxreg.drivers.resampling import SelectionFrequencies
from jaxreg.drivers.task import ALL_ROWS, Split, Task
from jaxreg.errors import listing


class _Failure(NamedTuple):
    """One target's uncertified fits at one l1 ratio."""

    l1_ratio: float
    target: int
    fits: PathResult | SelectionFrequencies
    mask: np.ndarray  # (fits, L)


def _name_folds(failures: Sequence[_Failure], splits: Sequence[Split]) -> str:
    failed = np.any([each.mask.any(axis=1) for each in failures], axis=0)
    # The fit on all rows, if there is one, comes first, and so becomes -1.
    folds = np.flatnonzero(failed) - (len(failed) - len(splits))
    names = ", ".join((splits[k] if k >= 0 else ALL_ROWS).name for k in folds[:4].tolist())
    return names + " and others" * (len(folds) > 4)


def _get_advice(task: Task, failures: Sequence[_Failure]) -> str:
    """Return the remedies for the causes that the failures have."""
    reached = np.concatenate([each.fits.status.reached_max_iter[each.mask] for each in failures])
    advice = []
    if reached.any():
        advice.append(f"The steps reached max_iter={task.max_iter}: raise it.")
    if not reached.all():
        advice.append(
            "The solver stopped making progress before max_iter, as it does where columns are "
            "nearly collinear or the loss is nearly flat: use larger lambdas, add a ridge term "
            "(l1_ratio < 1), or remove such columns."
        )
    return " ".join(advice)


def describe_unconverged(
    task: Task,
    target_names: Sequence[str] | None,
    sweeps: Mapping[float, Sequence[PathResult | SelectionFrequencies]],
    splits: Sequence[Split],
) -> str | None:
    """Sum up the failures, if any, among each l1 ratio's `sweeps`, one for each target."""
    failures = [
        _Failure(ratio, target, fits, ~fits.status.converged)
        for ratio, own in sweeps.items()
        for target, fits in enumerate(own)
        if not fits.status.converged.all()
    ]
    if not failures:
        return None
    count = sum(each.mask.sum() for each in failures)
    total = sum(fits.status.converged.size for own in sweeps.values() for fits in own)
    worst = np.max([each.fits.status.kkt[each.mask].max() for each in failures])
    lambdas = np.concatenate([each.fits.lambdas[each.mask.any(axis=0)] for each in failures])
    span = " to ".join(f"{lam:.3g}" for lam in np.unique([lambdas.min(), lambdas.max()]))
    ratios = ", ".join(dict.fromkeys(f"{each.l1_ratio:g}" for each in failures))
    places = _name_folds(failures, splits)
    if target_names:
        targets = dict.fromkeys(target_names[each.target] for each in failures)
        places += f", for {listing(list(targets))}"
    return (
        f"{count} of {total} fits did not converge (kkt up to {worst:.1e}, "
        f"tol={task.tol:g}): lambda {span} at l1_ratio {ratios}, in {places}. "
        f"{_get_advice(task, failures)}"
    )
