"""Turn the axes of the caller's `vmap`s into lambdas on a path, and into batches of problems."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.autodiff.batching import (
    call_on_whole_batch,
    gather_problems,
    get_batch_shape,
    map_problem_groups,
)
from jaxreg.autodiff.path_loop import StaticSettings, TracedFits, create_fits, solve_paths
from jaxreg.families.base import Family, Response
from jaxreg.matrices.dense import DenseMatrix
from jaxreg.runtime.arrays import map_range, take_problem
from jaxreg.solvers.chunks import PathInputs
from jaxreg.solvers.moments import Moments
from jaxreg.solvers.null_model import FreeColumnFit, PathStart, build_path_start, fit_free_columns
from jaxreg.solvers.problem import (
    ColumnSettings,
    Problem,
    build_problem,
    select_problem,
    take_problems,
)

MAX_GROUP_BYTES = 2e9
MAX_ACCELERATOR_GROUP_SIZE = 1024
SMALL_FREE_SIZE = 32  # up to so many unpenalized columns are fitted on a copy of their own


class ProblemInputs(NamedTuple):
    """All that makes a call a problem of its own. Every array has a problem axis of length 1."""

    X: DenseMatrix
    response: Response
    weights: Array
    moments: Moments
    settings: ColumnSettings
    l1_ratio: Array  # (1, 1, 1)
    start: Array | None  # (1, 1, d) coefficients of X that the path starts from
    is_valid: Array  # (1,)


class LambdaInputs(NamedTuple):
    """One call's lambdas."""

    lambdas: Array  # (L,) in any order
    is_valid: Array  # (L,)
    guesses: Array | None  # (L, d) coefficients of X to start from


class Limits(NamedTuple):
    """When to stop; both are scalars."""

    tol: Array
    max_iter: Array


class BatchedFits(NamedTuple):
    """One call's fits."""

    fits: TracedFits
    bound_side: Array | None  # (L, d): -1 on a lower bound, 1 on an upper bound, and else 0


def _build_problems(
    family: Family, inputs: ProblemInputs, count: int, tol: Array, settings: StaticSettings
) -> tuple[Problem, PathStart, Array]:
    """Return `count` problems, where their paths start, and which (K,) have an optimum."""
    X = inputs.X
    if inputs.moments.gram is None and X.values.dtype == np.float64:
        X = replace(X, float32_values=X.values.astype(np.float32))
    problem = build_problem(
        X, family, inputs.response, inputs.weights, inputs.moments, inputs.settings
    )
    is_valid = jnp.broadcast_to(
        inputs.is_valid & jnp.isfinite(problem.scale.null_value[:, 0, 0]), count
    )
    if settings.has_free_column is False:
        return (
            problem,
            build_path_start(problem, problem.null_coef, problem.null_gradient),
            is_valid,
        )

    coef_count = problem.null_coef.shape[2]
    sizes = sorted({min(SMALL_FREE_SIZE, coef_count), coef_count})

    def fit_problem(index: Array) -> FreeColumnFit:
        fold = select_problem(problem, index)
        null = FreeColumnFit(
            fold.null_coef,
            fold.null_gradient,
            fold.scale.free_singular_value,
            jnp.array(False),
            fold.null_coef,
        )
        free_count = (fold.is_free & (jnp.arange(coef_count) % X.shape[1] > 0)).sum()
        choice = (free_count > 0) * (1 + (free_count + family.predictor_count > sizes[0]))
        branches: list[Any] = [partial(fit_free_columns, fold, tol, size) for size in sizes]
        fit = lax.switch(choice * take_problem(is_valid, index)[0], [lambda: null, *branches])
        return jax.tree.map(lambda values: values[0] if values.ndim else values, fit)

    fit = map_range(jnp, fit_problem, count)
    problem = problem._replace(scale=problem.scale._replace(free_singular_value=fit.singular_value))
    return problem, build_path_start(problem, fit.coef, fit.gradient), is_valid & ~fit.is_separated


def _convert_guesses(
    problem: Problem, raw: Array, start: PathStart, lambdas: Array, l1_ratio: Array
) -> Array:
    """Standardize warm starts (K, L, d). One that is worse than the null model gives way to it."""
    loss = problem.loss
    raw = raw.reshape(len(raw), -1, loss.X.shape[1])
    intercept = raw[..., :1] + (raw * loss.center).sum(axis=2, keepdims=True)
    raw = jnp.where(jnp.arange(raw.shape[2]) == 0, intercept, raw)
    coef = jnp.where(loss.inverse_scale > 0, raw / loss.inverse_scale, 0)
    coef = coef.reshape(len(coef), -1, start.coef.shape[2])
    coef = jnp.broadcast_to(coef, (len(lambdas), *coef.shape[1:]))
    if problem.penalty.bounds is not None:
        coef = jnp.clip(coef, *problem.penalty.bounds)
    penalty = problem.penalty.scale_terms(lambdas * l1_ratio, lambdas * (1 - l1_ratio))
    objective = problem.fastest_loss.evaluate_at(coef).value + penalty.compute_value(coef)
    return jnp.where(objective < problem.scale.null_value, coef, start.coef)


def _solve_group(
    family: Family,
    inputs: ProblemInputs,
    grids: LambdaInputs,
    limits: Limits,
    settings: StaticSettings,
) -> BatchedFits:
    """Solve K problems. `grids` has a leading axis of K, and `inputs` one of K or 1."""
    count, lambda_count = grids.lambdas.shape
    problem, start, is_valid = _build_problems(family, inputs, count, limits.tol, settings)
    if problem.gram is None and count > 1:
        # Problems may share a working set and a Hessian, so an invalid one repeats a valid one.
        sources = jnp.where(is_valid, jnp.arange(count), jnp.argmax(is_valid))
        problem, start = take_problems((problem, start), sources)
    is_requested = grids.is_valid & is_valid[:, None]
    # The largest lambda stands in for the invalid ones, at next to no cost.
    largest = jnp.max(grids.lambdas, axis=1, keepdims=True, where=grids.is_valid, initial=0)
    lambdas = jnp.where(grids.is_valid, grids.lambdas, largest)
    order = jnp.argsort(-lambdas, axis=1)
    problems = jnp.arange(count)[:, None]
    lambdas, is_requested = lambdas[problems, order], is_requested[problems, order]
    guesses = None
    if grids.guesses is not None:
        guesses = _convert_guesses(
            problem, grids.guesses[problems, order], start, lambdas[..., None], inputs.l1_ratio
        )
    if inputs.start is not None:
        start = start._replace(
            coef=_convert_guesses(
                problem, inputs.start, start, lambdas[:, :1, None], inputs.l1_ratio
            )
        )
    max_iter = (limits.max_iter * (is_requested & (lambdas > 0)).any(axis=1))[:, None, None]
    path_inputs = PathInputs(lambdas, lambda_count, inputs.l1_ratio, limits.tol, max_iter)
    fits = solve_paths(problem, path_inputs, start, guesses, is_requested, settings)
    fits = fits._replace(is_valid=fits.is_valid & is_requested)
    positions = jnp.argsort(order, axis=1)
    fits = jax.tree.map(lambda values: values[problems, positions], fits)
    return BatchedFits(fits, _find_bound_sides(problem, fits.coef))


def _find_bound_sides(problem: Problem, coef: Array) -> Array | None:
    if (bounds := problem.penalty.bounds) is None:
        return None
    return (coef == bounds.upper).astype(jnp.int8) - (coef == bounds.lower)


def _create_placeholder(
    shape: tuple[int, ...], inputs: ProblemInputs, family: Family
) -> BatchedFits:
    coef = jnp.zeros((*shape, family.predictor_count * inputs.X.shape[1]), inputs.weights.dtype)
    return BatchedFits(
        create_fits(coef), None if inputs.settings.bounds is None else coef.astype(jnp.int8)
    )


def _get_max_group_size(
    family: Family, inputs: ProblemInputs, depth: int, settings: StaticSettings
) -> float:
    if any(math.prod(leaf.shape[:depth]) > 1 for leaf in jax.tree.leaves(family)):
        return 1  # the problems of a batch share their family
    row_count, column_count = inputs.X.shape
    size = family.predictor_count * column_count
    height = size if inputs.moments.gram is not None else max(row_count, min(size, 2 * row_count))
    problem_bytes = 8 * size * (250 + 3 * height)
    max_size = (
        MAX_ACCELERATOR_GROUP_SIZE
        if settings.is_accelerator
        else settings.config.max_traced_batch_size
    )
    return min(max_size, MAX_GROUP_BYTES / problem_bytes)


def _select_family(family: Family, batch_shape: tuple[int, ...], problems: Array) -> Family:
    depth = len(batch_shape)
    family = jax.tree.map(lambda values: jnp.expand_dims(values, depth), family)
    return jax.tree.map(lambda values: values[0], gather_problems(family, batch_shape, problems))


def _solve_whole_batch(settings: StaticSettings, arguments: tuple, depth: int) -> BatchedFits:
    family, inputs, grids, limits = arguments
    whole_shape = get_batch_shape(arguments, depth)
    lambda_count = grids.lambdas.shape[-1]
    if 0 in whole_shape:
        return _create_placeholder((*whole_shape, lambda_count), inputs, family)
    # The problems run in step, so the strictest limits serve all.
    limits = Limits(limits.tol.min(), limits.max_iter.max())
    # Calls that differ only in lambda make one path.
    problem_shape = get_batch_shape((family, inputs), depth)
    count = math.prod(problem_shape)
    path_axes = [axis for axis in range(depth) if problem_shape[axis] == 1]
    inner_axes = list(range(depth - len(path_axes), depth))

    def join_paths(values: Array) -> Array:
        rest = values.shape[depth:]
        values = jnp.moveaxis(
            jnp.broadcast_to(values, (*whole_shape, *rest)), path_axes, inner_axes
        )
        return values.reshape(count, -1, *rest[1:])

    def split_paths(values: Array) -> Array:
        outer = [size for size in problem_shape if size > 1]
        shape = (
            *outer,
            *(whole_shape[axis] for axis in path_axes),
            lambda_count,
            *values.shape[2:],
        )
        return jnp.moveaxis(values.reshape(shape), inner_axes, path_axes)

    grids = jax.tree.map(join_paths, grids)

    def solve_problems(problems: Array) -> BatchedFits:
        return _solve_group(
            _select_family(family, problem_shape, problems),
            gather_problems(inputs, problem_shape, problems),
            jax.tree.map(lambda values: values[problems], grids),
            limits,
            settings,
        )

    max_size = _get_max_group_size(family, inputs, depth, settings)
    return jax.tree.map(split_paths, map_problem_groups(solve_problems, count, max_size))


def solve_in_batch(
    family: Family,
    inputs: ProblemInputs,
    grid: LambdaInputs,
    limits: Limits,
    settings: StaticSettings,
) -> BatchedFits:
    """Solve one call's lambdas, together with those of all other calls in any `vmap`."""
    like = jax.eval_shape(partial(_create_placeholder, grid.lambdas.shape), inputs, family)
    return call_on_whole_batch(
        partial(_solve_whole_batch, settings), (family, inputs, grid, limits), like
    )


def _fit_whole_batch_starts(settings: StaticSettings, arguments: tuple, depth: int) -> Any:
    family, inputs = arguments
    batch_shape = get_batch_shape(arguments, depth)

    def fit_problems(problems: Array) -> tuple[BatchedFits, Array]:
        count = len(problems)
        group = gather_problems(inputs, batch_shape, problems)
        tol = jnp.zeros((), group.weights.dtype)
        problem, start, is_valid = _build_problems(
            _select_family(family, batch_shape, problems), group, count, tol, settings
        )
        coef, strength = (jnp.broadcast_to(values, (count, *values.shape[1:])) for values in start)
        fits = create_fits(coef)._replace(is_valid=is_valid[:, None])
        return BatchedFits(fits, _find_bound_sides(problem, coef)), strength > 0

    max_size = _get_max_group_size(family, inputs, depth, settings)
    results = map_problem_groups(fit_problems, math.prod(batch_shape), max_size)
    return jax.tree.map(lambda values: values.reshape(*batch_shape, *values.shape[1:]), results)


def fit_start_in_batch(
    family: Family, inputs: ProblemInputs, settings: StaticSettings
) -> tuple[BatchedFits, Array]:
    """Return one call's fit at infinite lambda, and which columns (1, d) can enter."""
    like = jax.eval_shape(partial(_create_placeholder, (1,)), inputs, family)
    can_enter: Any = jax.ShapeDtypeStruct(like.fits.coef.shape, bool)
    return call_on_whole_batch(
        partial(_fit_whole_batch_starts, settings), (family, inputs), (like, can_enter)
    )
