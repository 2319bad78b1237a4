"""Score a grid of lambdas, and extend it downward while that pays."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from jaxreg.drivers.driver import Driver, PathResult
from jaxreg.drivers.grid import compute_equal_penalty_lambda_min
from jaxreg.drivers.task import Task
from jaxreg.models.lambdas import Grid
from jaxreg.models.metrics import Scorer
from jaxreg.models.progress import Progress
from jaxreg.solvers.config import PATH_TOL

# A gain is clear if the score's distance from perfect falls by this share, and a score is still
# improving if it made such a gain over the last threefold fall in lambda.
CLEAR_GAIN = 0.005
GAIN_WINDOW = 3.0
EXTENSION_FALL = 10.0
# How far below its automatic end a grid may go: for squared loss, and for any other.
DEEPEST_QUADRATIC_EXTENSION, DEEPEST_EXTENSION = 1e-10, 1e-4
# A grid that ends this far above its fair end has kept some columns out.
UNFAIR = 100.0
# Scores that differ by less than this share of their size differ only by rounding.
TIE = 1e-12


class Scored(NamedTuple):
    """The fits and the scores of one l1 ratio."""

    sweep: PathResult
    folds: np.ndarray  # (K, L)
    mean: np.ndarray  # (L,)
    se: np.ndarray  # (L,)
    error: np.ndarray  # (L,) how far `mean` is from perfect; inf for NaN

    def largest_within(self, margin: float) -> int:
        """Return the position of the largest lambda whose error is within `margin` of the least."""
        limit = self.error.min() + margin
        within = self.error <= limit + TIE * abs(limit)
        return int(np.argmax(np.where(within, self.sweep.lambdas, -1)))


def score(scorer: Scorer, sweep: PathResult) -> Scored:
    """Score a sweep's held-out errors."""
    folds = scorer.fold_scores(sweep.held_out)
    mean, se = scorer.mean_and_se(folds)
    error = 1 - mean if scorer.metric.rising else mean
    return Scored(sweep, folds, mean, se, np.where(np.isnan(error), np.inf, error))


# A search yields the lambdas that it wants, is sent their fits, and returns its scores.
Steps = Generator[np.ndarray, PathResult, Scored]


@dataclass(frozen=True)
class _Search:
    """One target's search along lambda."""

    task: Task
    scorer: Scorer
    progress: Progress

    def score(self, lambdas: np.ndarray, earlier: Scored | None = None) -> Steps:
        """Score `lambdas`, after any `earlier` ones."""
        sweep = yield lambdas
        sweep = sweep if earlier is None else earlier.sweep.append_lambdas(sweep)
        return score(self.scorer, sweep)

    def score_and_extend(self, lambdas: np.ndarray, fair: float) -> Steps:
        """Score the automatic grid, and further lambdas for as long as they clearly gain."""
        scored = yield from self.score(lambdas)
        if len(lambdas) < 2:
            return scored
        depth = DEEPEST_QUADRATIC_EXTENSION if self.task.family.is_quadratic else DEEPEST_EXTENSION
        deepest = min(lambdas[-1], fair) * depth
        while (last := scored.sweep.lambdas[-1]) > deepest:
            least = scored.error.min()
            if self._is_improving(scored):
                scored = yield from self._extend(scored, EXTENSION_FALL)
            elif last > UNFAIR * fair and scored.error[-1] <= least * (1 + CLEAR_GAIN):
                # A plateau may only mean that the next column has yet to enter, so look beyond it.
                further = yield from self._extend(scored, last / fair)
                if further.error.min() >= least * (1 - CLEAR_GAIN):
                    break
                scored = further
            else:
                break
        return scored

    def _is_improving(self, scored: Scored) -> bool:
        lambdas, error = scored.sweep.lambdas, scored.error
        earlier = max(int(np.count_nonzero(lambdas >= GAIN_WINDOW * lambdas[-1])) - 1, 0)
        # Past the rounding floor, smaller lambdas cannot be told apart.
        resolved = scored.sweep.status.kkt[:, -1].max() <= max(self.task.tol, PATH_TOL)
        gained = error[-1] < (1 - CLEAR_GAIN) * error[earlier]
        return resolved and gained and error[-1] <= error.min()

    def _extend(self, scored: Scored, fall: float) -> Steps:
        """Continue the grid, at its own spacing, until lambda has fallen by about `fall`."""
        before, last = scored.sweep.lambdas[-2:]
        # The margin keeps rounding error from deciding a count that ends in .5.
        count = max(1, round(np.log(fall) / np.log(before / last) + 1e-6))
        self.progress.expect(len(scored.sweep.status.kkt) * count)
        return self.score(last * (last / before) ** np.arange(1, count + 1), scored)


def search(
    driver: Driver, scorers: Sequence[Scorer], progress: Progress, l1_ratio: float, grid: Grid
) -> list[Scored]:
    """Search every target's grid at one l1 ratio. Targets that want more fits get them together."""
    searches = [_Search(driver.data.task, scorer, progress) for scorer in scorers]
    lambdas = grid.lambdas(driver, l1_ratio)
    if grid.values is None and grid.min_ratio is None:
        fair = [np.inf] * len(scorers)
        if l1_ratio:
            fair = driver.map_targets(partial(compute_equal_penalty_lambda_min, l1_ratio=l1_ratio))
        steps = list(map(_Search.score_and_extend, searches, lambdas, fair, strict=True))
    else:
        steps = list(map(_Search.score, searches, lambdas, strict=True))
    wanted, done = dict(enumerate(map(next, steps))), {}
    while wanted:
        sweeps, wanted = driver.solve_grids(l1_ratio, wanted), {}
        for target, sweep in sweeps.items():
            try:
                wanted[target] = steps[target].send(sweep)
            except StopIteration as end:
                done[target] = end.value
    return [done[target] for target in driver.targets]


def score_blends(
    driver: Driver, scorer: Scorer, l1_ratio: float, lambdas: np.ndarray, gammas: Sequence[float]
) -> dict[float, Scored]:
    """Score each of `gammas` below 1, at those `lambdas` where every fold has a refit."""
    found = {}
    for gamma, sweeps in zip(
        gammas, driver.solve_relaxed(l1_ratio, {0: lambdas}, gammas), strict=True
    ):
        if len(refitted := np.flatnonzero(~np.isnan(sweeps[0].status.kkt).any(axis=0))):
            found[gamma] = score(scorer, sweeps[0].take_lambdas(refitted))
    return found
