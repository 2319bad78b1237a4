"""Join the results of T targets into one whose arrays have a leading T axis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.models.cv_results import CV
from jaxreg.models.results import Path
from jaxreg.models.schema import Schema


def _stack(arrays: Sequence[np.ndarray], lambda_axis: int) -> np.ndarray:
    """Stack arrays. One with fewer lambdas than the longest repeats its last."""
    whole = arrays[0].base
    # The engine's targets are usually the rows of one array already, and that can be large.
    if isinstance(whole, np.ndarray) and whole.shape == (len(arrays), *arrays[0].shape):
        pairs = zip(arrays, whole, strict=True)
        if all(own.__array_interface__ == row.__array_interface__ for own, row in pairs):
            return whole
    places = np.arange(max(own.shape[lambda_axis] for own in arrays))
    shape = list(arrays[0].shape)
    shape[lambda_axis] = len(places)
    stacked = np.empty((len(arrays), *shape), arrays[0].dtype)
    for own, row in zip(arrays, stacked, strict=True):
        own.take(places, lambda_axis, row, "clip")
    return stacked


def stack_paths(schema: Schema, paths: Sequence[Path], l1_ratio: float | np.ndarray) -> Path:
    """Join the targets' paths, if y had a target axis."""
    if schema.target_names is None:
        return paths[0]
    names = ("lambdas", "coef", "intercept", "converged", "kkt")
    arrays: dict[str, Any] = {
        name: _stack([getattr(path, name) for path in paths], 0) for name in names
    }
    return Path(schema=schema, l1_ratio=l1_ratio, **arrays)


def stack_searches(schema: Schema, results: Sequence[CV], l1_ratio: float | np.ndarray) -> CV:
    """Join the targets' cross-validations, if y had a target axis."""
    if schema.target_names is None:
        return results[0]
    names = ("mean", "se", "fold_scores")
    mean, se, fold_scores = (_stack([getattr(own, name) for own in results], -1) for name in names)
    path = stack_paths(schema, [own.path for own in results], l1_ratio)
    # Each target keeps its own grid's length, but shares the memory of the large arrays.
    targets = tuple(
        replace(
            own,
            fold_scores=scores[:, : len(own.path)],
            path=replace(own.path, coef=coef[: len(own.path)]),
        )
        for own, scores, coef in zip(results, fold_scores, path.coef, strict=True)
    )
    return CV(
        schema=schema,
        metric=results[0].metric,
        mean=mean,
        se=se,
        fold_scores=fold_scores,
        index_min=np.array([own.index_min for own in results]),
        index_1se=np.array([own.index_1se for own in results]),
        path=path,
        converged=all(own.converged for own in results),
        kkt=float(np.max([own.kkt for own in results])),
        curves=(),
        targets=targets,
    )
