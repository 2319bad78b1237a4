"""One optimizer step on the cross-validated deviance, in the logarithms of penalty multipliers."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
lazy import optax

from jaxreg.autodiff.batched_solver import Limits
from jaxreg.autodiff.inputs import Data
from jaxreg.autodiff.path_loop import StaticSettings
from jaxreg.autodiff.preparation import TracedData, prepare_data
from jaxreg.autodiff.solution import Solution, solve_prepared
from jaxreg.drivers.row_errors import compute_deviance
from jaxreg.runtime.arrays import apply_weights
from jaxreg.runtime.compilation import solver_tracing_context

# Beyond a factor of about 1e9 either way, a group is as good as excluded or unpenalized.
MAX_LOG_MULTIPLIER = 20.0
# The parts of prepared data that differ between folds.
_FOLD_AXES = TracedData._make(
    0 if name in ("weights", "moments", "is_valid") else None for name in TracedData._fields
)


class TuningProblem(NamedTuple):
    """What stays fixed while the penalty is tuned."""

    folds: TracedData  # a batch, as `prepare_folds` returns it
    held_out: Array  # (K, n) the held-out weights, summing to 1 over all folds
    lam: Array  # ()
    l1_ratio: Array  # ()
    factor: Array  # (p,) the caller's penalty factors
    group: Array  # (p,) the index of each column's multiplier
    limits: Limits


class TuningState(NamedTuple):
    """Where the optimizer stands."""

    log_multipliers: Array  # (G,)
    optimizer_state: Any
    fits: Solution  # (K, 1, ...) the folds' last solutions, as warm starts


@partial(jax.jit, static_argnames="with_gram")
@solver_tracing_context()
def prepare_folds(data: Data, with_gram: bool) -> TracedData:
    """Do the work that no penalty changes, for folds whose training weights are (K, n)."""

    def prepare_fold(weights: Array) -> TracedData:
        return prepare_data(data._replace(weights=weights), with_gram)

    return jax.vmap(prepare_fold, out_axes=_FOLD_AXES)(data.weights)


@solver_tracing_context()
def _cross_validate(
    log_multipliers: Array, problem: TuningProblem, init: Solution, settings: StaticSettings
) -> tuple[Array, Array, Solution]:
    """Return the cross-validated deviance, with the penalty factors and the fits behind it."""
    multiplier = jnp.exp(jnp.clip(log_multipliers, -MAX_LOG_MULTIPLIER, MAX_LOG_MULTIPLIER))[
        problem.group
    ]
    is_excluded = jnp.isinf(problem.factor)
    factor = jnp.where(is_excluded, jnp.inf, jnp.where(is_excluded, 0, problem.factor) * multiplier)

    def score_fold(data: TracedData, weights: Array, start: Solution) -> tuple[Array, Solution]:
        fit = solve_prepared(
            data, problem.lam[None], factor, problem.l1_ratio, problem.limits, start, settings
        )
        eta = data.X.matvec(data.convert_from_data_units(fit.coef, fit.intercept))[None]
        response = data.response.expand_axes()
        eta = jnp.where(weights > 0, eta if response.offset is None else eta + response.offset, 0)
        return apply_weights(weights, compute_deviance(data.family, response, eta)).sum(), fit

    deviances, fits = jax.vmap(score_fold, (_FOLD_AXES, 0, 0))(
        problem.folds, problem.held_out, init
    )
    return deviances.sum(), factor, fits


@partial(jax.jit, static_argnames=("optimizer", "settings"))
def run_tuning_step(
    problem: TuningProblem, state: TuningState, optimizer: Any, settings: StaticSettings
) -> tuple[TuningState, tuple[Array, Array]]:
    """Take one step. Also returns the deviance before it, NaN if uncertified, and its factors."""

    def compute_loss(log_multipliers: Array) -> tuple[Array, tuple]:
        deviance, factor, fits = _cross_validate(log_multipliers, problem, state.fits, settings)
        # In logarithms no optimizer depends on the units of y.
        return jnp.log(deviance + jnp.finfo(deviance.dtype).tiny), (deviance, factor, fits)

    (value, (deviance, factor, fits)), gradient = jax.value_and_grad(compute_loss, has_aux=True)(
        state.log_multipliers
    )
    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        gradient,
        state.optimizer_state,
        state.log_multipliers,
        value=value,
        grad=gradient,
        value_fn=lambda log_multipliers: compute_loss(log_multipliers)[0],
    )
    next_state = TuningState(
        log_multipliers=optax.apply_updates(state.log_multipliers, updates),
        optimizer_state=optimizer_state,
        fits=fits._replace(converged=None, kkt=None, n_iter=None),
    )
    return next_state, (jnp.where(fits.converged.all(), deviance, jnp.nan), factor)
