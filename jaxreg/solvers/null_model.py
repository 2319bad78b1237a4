"""Unpenalized fits on some of the columns, and with them the model that a path starts from."""

from typing import NamedTuple

import numpy as np

from jaxreg.runtime.arrays import (
    Array,
    compute_reciprocal,
    find_largest,
    get_namespace,
    scatter_columns,
    take_columns,
)
from jaxreg.solvers.config import MAX_STEP_COUNT
from jaxreg.solvers.factorization import compute_pseudo_inverse
from jaxreg.solvers.kkt import ROUNDING_ULPS
from jaxreg.solvers.newton import NewtonOptions, NewtonResult, solve_newton
from jaxreg.solvers.problem import Problem


class PathStart(NamedTuple):
    """The optimum of K problems at infinite lambda."""

    coef: Array  # (K, 1, d)
    entry_strength: Array  # (K, 1, d) the L1 strength below which each column enters


class FreeColumnFit(NamedTuple):
    """The fit of the unpenalized columns alone."""

    coef: Array  # (K, 1, d)
    gradient: Array  # (K, 1, d)
    singular_value: Array  # (K, 1, 1) for `ToleranceScale.free_singular_value`
    is_separated: Array
    direction: Array  # (K, 1, d) along which the loss falls without end, if `is_separated`


def fit_unpenalized(
    problem: Problem, is_used: Array, start: Array, tol: Array, size: int, use_gram_gradient: bool
) -> NewtonResult:
    """Fit the columns `is_used` (1, 1, d) of one fold, which number less than `size`, or all d.

    `start` (K, 1, d) has a row for each target. The result's coefficients and direction are on all
    d columns, and the rest is on those of the working set.
    """
    xp = get_namespace(start)
    coef_count = start.shape[2]
    start = start * is_used
    problem = problem._replace(columns=problem.columns._replace(is_usable=is_used))
    indices = None
    if size < coef_count:
        # The constant comes first, and the columns keep their order.
        positions = xp.arange(coef_count, dtype=np.float32)
        priority = (is_used[:, 0] | (positions == 0)) * np.float32(coef_count) - positions
        indices = find_largest(priority, size)
        problem = problem.take_columns(indices)
        start = take_columns(start, indices)
    penalty = problem.penalty.scale_terms(xp.zeros((1, 1, 1), start.dtype), None)
    options = NewtonOptions(start.shape[2], penalty.bounds is None, use_gram_gradient)
    result = solve_newton(problem, penalty, start, tol, MAX_STEP_COUNT, options)
    if indices is None:
        return result
    coef = scatter_columns(result.iterate.coef, indices, coef_count)
    direction = scatter_columns(result.direction, indices, coef_count)
    return result._replace(iterate=result.iterate._replace(coef=coef), direction=direction)


def fit_free_columns(problem: Problem, tol: Array, size: int) -> FreeColumnFit:
    """Fit the unpenalized columns of one fold, which number less than `size`."""
    xp = get_namespace(problem.null_coef)
    is_free = problem.is_free[:1]
    fit = fit_unpenalized(problem, is_free, problem.null_coef, tol, size, False)
    coef, root = fit.iterate.coef, fit.root
    directions = compute_pseudo_inverse(root.matrix, root.magnitude).directions
    # The Frobenius norm is at least the largest singular value, and about that times sqrt(count).
    norm = xp.sqrt(((directions * compute_reciprocal(root.length)) ** 2).sum())
    singular_value = xp.where(norm > 0, compute_reciprocal(norm), problem.scale.free_singular_value)
    gradient = problem.loss.evaluate_at(coef).gradient
    return FreeColumnFit(coef, gradient, singular_value, fit.is_separated, fit.direction)


def build_path_start(problem: Problem, coef: Array, gradient: Array) -> PathStart:
    """Return the start of the path, given the fit of the unpenalized columns and its gradient."""
    xp = get_namespace(coef)
    # Where the unpenalized columns leave nothing to explain, the gradient is only rounding error.
    norm = abs(coef[..., 1:]).sum(axis=2, keepdims=True)
    is_resolved = abs(gradient) > ROUNDING_ULPS * xp.finfo(coef.dtype).eps * norm
    return PathStart(coef, problem.penalty.compute_lambda_max(gradient * is_resolved))


def compute_lambda_max(start: PathStart, l1_ratio: Array) -> Array:
    """Return the smallest lambda (K, 1, 1) at which every penalized coefficient is 0."""
    return start.entry_strength.max(axis=2, keepdims=True) / l1_ratio
