"""`CV`, the result of `cv`, and its parts."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
lazy import pandas
lazy from matplotlib.axes import Axes

from jaxreg.models import summaries
from jaxreg.models.base import Predictor
from jaxreg.models.results import Model, Path, at_lambda
from jaxreg.models.storage import stored
from jaxreg.models.summaries import Summary
from jaxreg.plots.scores import plot_curve, plot_grid


@stored(
    l1_ratio="float",
    lambdas="float M",
    mean="float M",
    se="float M",
    n_nonzero="int M",
    gamma="optional float",
)
@dataclass(frozen=True, eq=False)
class Curve:
    """The cross-validation scores (L,) of one l1 ratio."""

    l1_ratio: float
    lambdas: np.ndarray
    mean: np.ndarray
    se: np.ndarray
    n_nonzero: np.ndarray
    gamma: float | None = None


class HeldOut(NamedTuple):
    """Out-of-fold predictions, fold by fold."""

    rows: Any  # (m,) a table's index, or positions
    y: np.ndarray  # (m,) numbers or labels
    weights: np.ndarray  # (m,)
    predicted: np.ndarray  # (m,) as from `predict`


@stored(
    metric="text",
    mean="float TL",
    se="float TL",
    fold_scores="float TKL",
    index_min="index T",
    index_1se="index T",
    path="Path",
    converged="bool",
    kkt="float",
    curves="each Curve",
    targets="target CV",
)
@dataclass(frozen=True, eq=False, repr=False)
class CV(Predictor):
    """Cross-validation results for the winning `l1_ratio`. It predicts with `best`.

    With many targets, each has its own grid, lambda and l1 ratio, and all but `converged` and `kkt`
    gain a leading T axis. A grid that was extended less than the longest repeats its last lambda
    there; `target(t)` has it at its own length.

    Attributes
    ----------
    metric : str
    mean, se : ndarray, shape (L,)
        The folds' scores averaged by held-out weight, and the standard error of that.
    fold_scores : ndarray, shape (K, L)
    index_min, index_1se : int
        The positions of `lambda_min` and `lambda_1se` in `lambdas`.
    path : Path
        The fits on all rows.
    converged : bool
        True only if every fit was, in every fold and at every l1 ratio.
    kkt : float
        The largest over those fits.
    curves : tuple of Curve
        The scores at every l1 ratio; `to_frame` tabulates them.
    targets : tuple of CV
        With many targets, each one's own result, which has its `curves`.
    held_out : HeldOut or None
        After ``keep=True``: `rows`, `y`, `weights` and what was `predicted` at `lambda_min` by the
        fit without them. It is not saved.
    """

    metric: str
    mean: np.ndarray
    se: np.ndarray
    fold_scores: np.ndarray
    index_min: Any
    index_1se: Any
    path: Path
    converged: bool
    kkt: float
    curves: tuple[Curve, ...]
    targets: tuple[Self, ...] = ()
    held_out: HeldOut | None = None

    def target(self, target: int | str) -> Self:
        """Return the result for one column of y, given by position or by name."""
        return self.targets[self.schema.find_target(target)]

    @property
    def l1_ratio(self) -> Any:
        """The l1 ratio with the best score."""
        return self.path.l1_ratio

    @property
    def gamma(self) -> float | None:
        """After ``relax=True``, the best blend: 1 is the lasso, and 0 its unpenalized refit."""
        return self.path.gamma

    @property
    def lambdas(self) -> np.ndarray:
        """The grid (L,), with any extension."""
        return self.path.lambdas

    @property
    def lambda_min(self) -> Any:
        """The lambda with the best score."""
        return self.best.lam

    @property
    def lambda_1se(self) -> Any:
        """The largest lambda whose score is within one standard error of the best."""
        return self.best_1se.lam

    @property
    def best(self) -> Model:
        """The fit on all rows at `lambda_min`."""
        return self.path._model(self.index_min)

    @property
    def best_1se(self) -> Model:
        """The fit on all rows at `lambda_1se`."""
        return self.path._model(self.index_1se)

    def _parameters(self) -> tuple[np.ndarray, Any]:
        return self.best._parameters()

    def to_frame(self) -> pandas.DataFrame:
        """Return `l1_ratio`, `lambda`, `mean`, `se` and `n_nonzero`, and any `gamma`."""
        if self.target_names:
            return self._each_target().reset_index("target").reset_index(drop=True)
        frame = pandas.concat([pandas.DataFrame(vars(c)) for c in self.curves], ignore_index=True)
        frame = frame.drop(columns="gamma") if self.gamma is None else frame
        return frame.rename(columns={"lambdas": "lambda"})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the score against lambda, with its standard errors and both chosen lambdas.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        self._need_one_target()
        best = self.l1_ratio, self.gamma
        curve = next(each for each in self.curves if (each.l1_ratio, each.gamma) == best)
        chosen = {"lambda_min": self.lambda_min, "lambda_1se": self.lambda_1se}
        title = summaries.title(self.schema, self.l1_ratio, self.gamma)
        return plot_curve(ax, curve, chosen, self.metric, title)

    def plot_grid(self, ax: Axes | None = None) -> Axes:
        """Draw the score against lambda for every l1 ratio and gamma, and mark the best.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        self._need_one_target()
        return plot_grid(ax, self.curves, (self.lambda_min, self.mean[self.index_min]), self.metric)

    def _summary(self) -> Summary:
        if names := self.target_names:
            score = at_lambda(self.mean, self.index_min, many=True)
            chosen = {"lambda_min": self.lambda_min, self.metric: score}
            body = summaries.targets(names, chosen | {"nonzero": self.best.n_nonzero})
        else:
            parts = (self.lambdas, self.mean, self.se)
            rows = [
                (name, *(f"{part[i]:.4g}" for part in parts), str(self.path[i].n_nonzero))
                for name, i in (("lambda_min", self.index_min), ("lambda_1se", self.index_1se))
            ]
            body = [[("", "lambda", self.metric, "se", "nonzero"), *rows]]
            body += summaries.coefficients(self.schema, *self._parameters(), " at lambda_min")
        search = f"{self.fold_scores.shape[-2]} fold(s) x {len(self.path)} lambdas"
        if (n_ratios := len({c.l1_ratio for c in (self.targets or [self])[0].curves})) > 1:
            search += f", the best of {n_ratios} l1 ratios"
        title = summaries.title(self.schema, self.l1_ratio, self.gamma)
        title += f", cross-validated: {search}"
        return [title, *summaries.status(self.schema, self.converged, self.kkt), *body]
