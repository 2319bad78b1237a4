"""Decompose a fold for ridge, by the fastest method that is accurate enough."""

from typing import NamedTuple

import numpy as np

from jaxreg.drivers.batches import Batch
from jaxreg.runtime.compilation import kernel
from jaxreg.solvers.ridge import Spectrum, compute_gram_spectrum, compute_row_spectrum

# The decomposition of a Gram matrix loses as many digits as its condition number has.
MAX_GRAM_CONDITION = 1e7

_compute_gram_spectrum = kernel()(compute_gram_spectrum)
_compute_row_spectrum = kernel("has_free_columns")(compute_row_spectrum)


class Decomposition(NamedTuple):
    """A fold's spectrum, and what the host knows of it."""

    spectrum: Spectrum
    values: np.ndarray  # the positive values of the penalized directions, descending
    spans_rows: bool  # X can fit any y exactly
    relative_error: float
    is_from_rows: bool  # a Gram matrix would not do


def decompose_fold(batch: Batch, index: int, min_lambda: float) -> Decomposition:
    """Decompose one fold accurately enough for lambdas down to `min_lambda`."""
    task, executor = batch.data.task, batch.data.executor
    eps = np.finfo(float).eps
    problem, summary = batch.select_problem(index), batch.get_summary(index)
    row_rank = batch.count_training_rows(index) - task.fit_intercept
    has_free_columns = bool(
        summary.columns.is_usable[summary.penalty.l2 == 0].sum() > task.fit_intercept
    )
    rank = min(row_rank, int(np.count_nonzero(summary.columns.is_usable[..., 1:])))
    if rank > 0 and not has_free_columns:
        spectrum = executor.run_step(_compute_gram_spectrum, problem)
        values = executor.fetch_arrays(spectrum.values)[::-1][:rank]
        # The kernel's directions are divided by their values, which no lambda makes safe.
        is_from_kernel = len(spectrum.values) < batch.data.X.shape[1]
        smallest = values[-1] + (0 if is_from_kernel else min_lambda)
        if values[0] < MAX_GRAM_CONDITION * smallest:
            task.config.report_method("Gram spectrum")
            spans_rows = rank == row_rank and values[0] < MAX_GRAM_CONDITION * values[-1]
            return Decomposition(spectrum, values, spans_rows, eps * values[0] / smallest, False)
    task.config.report_method("row spectrum")
    spectrum = executor.run_step(_compute_row_spectrum, problem, has_free_columns)
    values, is_penalized = executor.fetch_arrays((spectrum.values, spectrum.is_penalized))
    free, penalized = (values[(values > 0) & (is_penalized == kind)] for kind in (0, 1))
    condition = max([1.0, *(part[0] / part[-1] for part in (free, penalized) if len(part))])
    spans_rows = bool(np.count_nonzero(values) >= row_rank)
    return Decomposition(spectrum, penalized, spans_rows, eps * np.sqrt(condition), True)
