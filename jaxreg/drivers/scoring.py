"""Score fits on the held-out rows of their folds."""

import numpy as np

from jaxreg.drivers.batches import Batch
from jaxreg.drivers.row_errors import RowError
from jaxreg.drivers.task import Fits
from jaxreg.families.base import Response
from jaxreg.matrices.base import DesignMatrix
from jaxreg.runtime.arrays import Array, apply_weights, get_namespace, map_range, pad_axis
from jaxreg.runtime.compilation import kernel
from jaxreg.solvers.losses import RowLoss
from jaxreg.solvers.problem import select_problem, take_problems


@kernel("error")
def _average_errors(
    loss: RowLoss,
    problems: Array,
    indices: Array | None,
    coef: Array,
    shares: Array,
    error: RowError,
) -> Array:
    """Return the mean errors (K, L) of `problems` under held-out `shares` (K or 1, n)."""
    xp = get_namespace(coef)
    X = loss.X
    loss = loss._replace(X=None, weights=None)  # type: ignore[arg-type]
    loss = take_problems(loss, problems)

    def score_partition(
        partition: DesignMatrix, all_shares: Array, all_responses: Response
    ) -> Array:
        def score_fold(index: Array) -> Array:
            arguments = (loss._replace(response=all_responses), indices, coef, all_shares)
            if len(shares) > 1:
                arguments = select_problem(arguments, index)
            fold_loss, fold_indices, fold_coef, fold_shares = arguments

            def score_block(block: DesignMatrix, weights: Array, response: Response) -> Array:
                eta = fold_loss.predict_from_columns(
                    block, fold_indices, fold_coef, response.offset
                )
                errors = error(loss.family, response.expand_axes(), eta)
                return apply_weights(weights[0], errors).sum(axis=(2, 3))

            return partition.reduce_weighted_rows(score_block, fold_shares, fold_loss.response)

        return map_range(xp, score_fold, len(shares)).reshape(coef.shape[:2])

    return X.reduce_partitions(score_partition, shares, loss.response)


@kernel()
def _predict_rows(
    loss: RowLoss, problem: Array, indices: Array | None, coef: Array, rows: Array
) -> Array:
    """Return one problem's predictors (L, R, Q) on `rows` (R,)."""
    loss = select_problem(loss, problem)
    offset = loss.response.offset
    offset = None if offset is None else offset[:, rows]
    return loss.predict_from_columns(loss.X.take_rows(rows), indices, coef, offset)[0].mT


def _pad_lambdas(batch: Batch, coef: np.ndarray) -> np.ndarray:
    return pad_axis(coef, batch.data.executor.round_up(coef.shape[1], 16, 2), axis=1)


def compute_held_out_errors(batch: Batch, fits: Fits, error: RowError) -> np.ndarray:
    """Return each problem's mean `error` (K, L). It is 0 for a fit on all rows."""
    data = batch.data
    problems = fits.problems[:1] if batch.shares_fold else fits.problems
    shares = np.zeros((len(problems), len(data.task.y)))
    for fold_shares, problem in zip(shares, problems, strict=True):
        test = batch.splits[problem].test
        weights = data.task.weights[test]
        np.add.at(fold_shares, test, weights / (weights.sum() or 1))
    arguments = (
        np.array(fits.problems),
        fits.indices,
        _pad_lambdas(batch, fits.coef),
        data.pad_weights(shares),
    )
    errors = data.executor.run_step(_average_errors, batch.problem.loss, *arguments, error)
    return data.executor.fetch_arrays(errors)[:, : fits.coef.shape[1]]


def predict_held_out(batch: Batch, fits: Fits, position: int) -> np.ndarray:
    """Return one problem's predictors (L, held-out rows x Q)."""
    data, executor = batch.data, batch.data.executor
    problem = fits.problems[position]
    test = data.get_row_positions(batch.splits[problem].test)
    indices = None if fits.indices is None else fits.get_indices(position)[None]
    coef = _pad_lambdas(batch, fits.coef[position : position + 1])
    block_rows = data.X.block_rows if executor.is_eager else data.X.dense_block_rows
    size = min(block_rows, executor.round_up(len(test), 16, 2))
    blocks = []
    for start in range(0, len(test), size):
        rows = test[start : start + size]
        arguments = (batch.problem.loss, problem, indices, coef, pad_axis(rows, size))
        eta = executor.fetch_arrays(executor.run_step(_predict_rows, *arguments))
        blocks.append(eta[: fits.coef.shape[1], : len(rows)])
    return np.concatenate(blocks, axis=1).reshape(fits.coef.shape[1], -1)
