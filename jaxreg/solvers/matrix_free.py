"""A quadratic model for a working set too large for a Hessian matrix: products go through X."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.families.curvature import Curvature
from jaxreg.penalties.base import Penalty
from jaxreg.runtime.arrays import Array, compute_dot, get_namespace, run_while_loop, take_columns
from jaxreg.runtime.interpreter import call_concurrently
from jaxreg.solvers.losses import RowLoss
from jaxreg.solvers.proximal_gradient import Accuracy, run_fista, solve_proximal_subproblem
from jaxreg.solvers.schur import ModelStep

POWER_STEP_COUNT = 6
# The power method estimates the norm from below. Momentum tolerates an error of up to a third.
NORM_MARGIN = 1.1


def multiply_hessian(
    loss: RowLoss, curvature: Curvature, preconditioner: Array, step: Array
) -> Array:
    """Return P H P step (K, C, m), for the diagonal `preconditioner` P."""
    change = loss.compute_predictors(loss.X, loss.unstandardize_coef(step * preconditioner), None)
    weighted = curvature.multiply_vector(change).reshape(len(change), -1, change.shape[3])
    return loss.standardize_gradient(loss.X.rmatvec(weighted)) * preconditioner


class MatrixFreeModel(NamedTuple):
    """The exact Hessian at each lambda's starting point, in float32."""

    loss: RowLoss
    curvature: Curvature
    preconditioner: Array  # (K, C or 1, m), which gives the Hessian a norm of about 1
    penalty: Penalty
    mean_curvature: Array  # (K, C or 1, 1)

    def compute_step(
        self, coef: Array, gradient: Array, unit: Array, damping: Array, accuracy: Accuracy
    ) -> ModelStep:
        """Minimize the model around `coef`."""
        rounded = self.preconditioner.astype(np.float32)
        run_loop = partial(run_fista, partial(multiply_hessian, self.loss, self.curvature, rounded))
        arguments = (run_loop, self.penalty, coef, gradient, self.preconditioner, damping, accuracy)
        solve = partial(solve_proximal_subproblem, *arguments)
        return ModelStep(*call_concurrently(self.loss.count_operations(coef.shape), solve), None)


def _compute_diagonal(loss: RowLoss, curvature: Curvature, mean_curvature: Array) -> Array:
    """Return an upper bound (K, C, m) on the Hessian's diagonal that is exact for centered X."""
    xp = get_namespace(mean_curvature)
    if loss.is_quadratic:
        return mean_curvature  # the columns are standardized
    weights = curvature.diagonal
    squares = loss.X.compute_square_sums(weights.reshape(len(weights), -1, weights.shape[3]), None)
    diagonal = (squares + loss.center**2 * squares[..., :1]) * loss.inverse_scale**2
    diagonal = diagonal.reshape(*weights.shape[:2], -1)
    diagonal = diagonal if loss.slots is None else take_columns(diagonal, loss.slots)
    return xp.maximum(diagonal, 1e-6 * mean_curvature)


def build_matrix_free_model(
    loss: RowLoss, penalty: Penalty, coef: Array, norm_margin: Array
) -> MatrixFreeModel:
    """Build the model at `coef` (K, C, m). `norm_margin` (K, 1, 1) >= 1 shortens the steps."""
    xp = get_namespace(coef)
    curvature = loss.compute_curvature(
        loss.X, loss.weights, loss.response, loss.unstandardize_coef(coef)
    )
    mean_curvature = curvature.diagonal.sum(axis=(2, 3))[..., None]
    preconditioner = 1 / xp.sqrt(_compute_diagonal(loss, curvature, mean_curvature))

    curvature = jax.tree.map(lambda values: values.astype(np.float32), curvature)
    loss = loss._replace(
        X=loss.X.astype(np.float32),
        center=loss.center.astype(np.float32),
        inverse_scale=loss.inverse_scale.astype(np.float32),
    )
    multiply = partial(multiply_hessian, loss, curvature, preconditioner.astype(np.float32))

    def run_power_step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        vector, _, count = state
        image = multiply(vector)
        norm = xp.sqrt(compute_dot(image, image))
        return image / (norm + 1e-30), norm, count + 1

    shape = (len(coef), mean_curvature.shape[1], coef.shape[2])
    start = xp.broadcast_to(xp.cos(xp.arange(shape[2], dtype=np.float32) ** 2), shape)
    initial = (start, start[..., :1], 0)
    norm = run_while_loop(xp, lambda state: state[2] < POWER_STEP_COUNT, run_power_step, initial)[1]
    preconditioner = preconditioner / xp.sqrt(NORM_MARGIN * norm_margin * xp.maximum(norm, 1))
    preconditioner = xp.broadcast_to(preconditioner, shape)
    return MatrixFreeModel(loss, curvature, preconditioner, penalty, mean_curvature)
