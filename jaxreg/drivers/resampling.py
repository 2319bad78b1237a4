"""Count how often resamples select each column."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxreg.drivers.batch_solver import BatchSolver
from jaxreg.drivers.batches import build_fold_batch, uses_gram_matrices
from jaxreg.drivers.grid import sort_descending
from jaxreg.drivers.prepared_data import PreparedData
from jaxreg.drivers.task import Fits, FitStatus, Split
from jaxreg.runtime.arrays import compute_batch_size
from jaxreg.solvers.null_model import compute_lambda_max

HOST_BATCH_SIZE = 10
ACCELERATOR_BATCH_SIZE = 50
# These fits are sparse, so beyond this many columns a working set on the rows beats a Gram matrix.
MAX_GRAM_COLUMNS = 256
# The pilot batches find the end of the grid, with so many lambdas for each fall by PILOT_RATIO.
PILOT_BATCH_COUNT = 2
PILOT_LAMBDA_COUNT = 10
PILOT_RATIO = 3.0
MIN_LAMBDA_RATIO = 1e-4


class SelectionFrequencies(NamedTuple):
    """What R resamples selected at L lambdas."""

    lambdas: np.ndarray  # (L,)
    frequency: np.ndarray  # (L, p)
    status: FitStatus  # (R, L)


class Resampler:
    """Fits resamples, which share no set-up, so that each thread takes whole batches."""

    def __init__(self, data: PreparedData, splits: Sequence[Split], l1_ratio: float) -> None:
        self.data = data
        self.splits = splits
        self.l1_ratio = l1_ratio
        max_size = ACCELERATOR_BATCH_SIZE if data.executor.is_accelerator else HOST_BATCH_SIZE
        max_size = min(max_size, -(-len(splits) // (1 + len(data.replicas))))
        fitting_size = data.memory.get_max_fold_count(with_gram=False) / (
            2 * data.workers.thread_count
        )
        self._batch_size = compute_batch_size(len(splits), min(max_size, fitting_size))
        is_narrow = data.task.X.shape[1] <= MAX_GRAM_COLUMNS
        self._with_gram = is_narrow and uses_gram_matrices(data, self._batch_size, 1)
        self._batch_count = -(-len(splits) // self._batch_size)
        self._pilots = data.workers.map_jobs(
            self._create_solver, range(min(PILOT_BATCH_COUNT, self._batch_count))
        )

    def _create_solver(self, number: int) -> BatchSolver:
        splits = self.splits[number * self._batch_size : (number + 1) * self._batch_size]
        return BatchSolver(build_fold_batch(self.data.get_replica(number), splits, self._with_gram))

    def count_selections(
        self, lambdas: np.ndarray, only_pilots: bool = False
    ) -> SelectionFrequencies:
        """Fit the resamples at `lambdas` (L,), which may come in any order."""
        distinct, positions = sort_descending(lambdas)
        batch_count = len(self._pilots) if only_pilots else self._batch_count
        resample_count = min(batch_count * self._batch_size, len(self.splits))
        column_count = self.data.task.X.shape[1]
        counts = np.zeros((len(distinct), column_count), int)
        status = FitStatus.create_empty((resample_count, len(distinct)))
        lock = threading.Lock()

        def solve_batch(number: int) -> None:
            solver = (
                self._pilots[number] if number < len(self._pilots) else self._create_solver(number)
            )
            for solved, fits in solver.solve(
                self.l1_ratio, np.tile(distinct, (len(solver.batch), 1))
            ):
                assert isinstance(fits, Fits)
                for position, problem in enumerate(fits.problems):
                    status.assign_fits(
                        (number * self._batch_size + problem, solved),
                        fits.status.select_fits(position),
                    )
                    rows, slots = np.nonzero(fits.coef[position])
                    features = self.data.get_features(fits.get_indices(position)[slots])
                    # A column counts once, however many classes use it.
                    selected = np.unique((rows * column_count + features)[features >= 0])
                    with lock:
                        counts[solved].reshape(-1)[selected] += 1

        self.data.workers.map_jobs(solve_batch, range(batch_count))
        return SelectionFrequencies(
            lambdas, counts[positions] / resample_count, status.select_fits(np.s_[:, positions])
        )

    def build_sparse_grid(self, count: int) -> np.ndarray:
        """Return `count` lambdas, from the null model down to a mean support of sqrt(0.8 p)."""
        task = self.data.task
        starts = self.data.workers.map_jobs(lambda solver: solver.start, self._pilots)
        first = max(compute_lambda_max(start, self.l1_ratio).max() for start in starts) or 1.0
        is_penalized = np.isfinite(task.penalty_factor) & (task.penalty_factor > 0)
        # A lasso on half the rows turns dense well before it has a column for each.
        penalized_count = is_penalized.sum()
        goal = min(
            np.sqrt(0.8 * penalized_count),
            penalized_count - 0.5,
            np.count_nonzero(task.weights) / 4,
        )
        lambdas = np.array([first])
        support_sizes = np.zeros(1)
        while support_sizes[-1] < goal and lambdas[-1] > MIN_LAMBDA_RATIO * first:
            further = np.geomspace(lambdas[-1], lambdas[-1] / PILOT_RATIO, PILOT_LAMBDA_COUNT + 1)[
                1:
            ]
            frequency = self.count_selections(further, only_pilots=True).frequency
            lambdas = np.append(lambdas, further)
            support_sizes = np.maximum.accumulate(
                np.append(support_sizes, frequency[:, is_penalized].sum(axis=1))
            )
        reached = np.searchsorted(support_sizes, min(goal, support_sizes[-1])) + 1
        last = np.exp(np.interp(goal, support_sizes[:reached], np.log(lambdas[:reached])))
        return np.geomspace(last, first, count)[::-1]
