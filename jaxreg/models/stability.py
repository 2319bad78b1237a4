"""`stability`."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
lazy import pandas
lazy from matplotlib.axes import Axes

from jaxreg.data.folds import make_halves
from jaxreg.data.gathering import agree_on_call
from jaxreg.data.values import count, scalar
from jaxreg.drivers.resampling import Resampler
from jaxreg.models import summaries
from jaxreg.models.base import Result
from jaxreg.models.job import Job, Options
from jaxreg.models.lambdas import read_lambdas
from jaxreg.models.storage import stored
from jaxreg.models.summaries import Summary
from jaxreg.plots.paths import plot_stability
from jaxreg.solvers.config import PATH_TOL

MOST_RESAMPLES = 100_000
THRESHOLD = 0.9


@stored(
    lambdas="float L",
    frequency="float Lp",
    resamples="int",
    l1_ratio="float",
    converged="bool",
    kkt="float",
)
@dataclass(frozen=True, eq=False, repr=False)
class Stability(Result):
    """How often each column was selected.

    Attributes
    ----------
    lambdas : ndarray, shape (L,)
    frequency : ndarray, shape (L, p)
        The share of the resamples in which a coefficient is not 0.
    resamples : int
    l1_ratio : float
    converged : bool
        True only if every fit was.
    kkt : float
        The largest over those fits.
    """

    lambdas: np.ndarray
    frequency: np.ndarray
    resamples: int
    l1_ratio: float
    converged: bool
    kkt: float

    def selected(self, threshold: float = THRESHOLD) -> list:
        """Return the columns whose highest frequency over the grid is at least `threshold`.

        Parameters
        ----------
        threshold : float, default 0.9

        Returns
        -------
        list
            In the order of X: names if X was a table, and positions if it was an array.
        """
        chosen = np.flatnonzero(self.frequency.max(axis=0) >= scalar(threshold, "threshold", 0, 1))
        return [self.schema.feature_names[j] if self.schema.named else j for j in chosen.tolist()]

    def to_frame(self) -> pandas.DataFrame:
        """Return the frequencies, with a row for each lambda."""
        index = pandas.Index(self.lambdas, name="lambda")
        return pandas.DataFrame(self.frequency, index, self.feature_names)

    def plot(self, ax: Axes | None = None, threshold: float = THRESHOLD) -> Axes:
        """Draw each column's frequency against lambda, and name the most frequent.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default those of a new figure.
        threshold : float, default 0.9

        Returns
        -------
        matplotlib Axes
        """
        title = f"Stability selection over {self.resamples} halves"
        threshold = scalar(threshold, "threshold", 0, 1)
        return plot_stability(
            ax, self.lambdas, self.frequency, self.feature_names, threshold, title
        )

    def _summary(self) -> Summary:
        highest, names = self.frequency.max(axis=0), self.schema.feature_names
        shown = np.argsort(-highest, kind="stable")[: summaries.MOST_COEFFICIENTS]
        title = summaries.title(self.schema, self.l1_ratio)
        return [
            f"{title}, stability selection: {self.resamples} halves x {len(self.lambdas)} lambdas",
            *summaries.status(self.schema, self.converged, self.kkt),
            f"{len(self.selected())} of {len(names)} columns reach {THRESHOLD}. The most frequent:",
            [(names[j], f"{highest[j]:.2f}") for j in shown],
        ]


def stability(
    X: Any,
    y: Any,
    lambdas: Any = 20,
    resamples: int = 100,
    seed: int | None = 0,
    *,
    l1_ratio: float = 1.0,
    groups: Any = None,
    tol: float = PATH_TOL,
    **options: Unpack[Options],
) -> Stability:
    """Find the columns that a lasso selects in most halves of the rows.

    This is the stability selection of Meinshausen and Buhlmann. The halves come in complementary
    pairs, are stratified for classes, and are each standardized by themselves.

    Parameters
    ----------
    X, y
        As for `fit`, with one target.
    lambdas : int or array of shape (L,), default 20
        A count makes a descending log grid. It starts at the null model, and ends where a half
        selects about sqrt(0.8 p) of the p penalized columns, or n / 4 if that is fewer. Under the
        method's assumptions, at most one false column is then expected at a threshold of 0.9.
    resamples : int, default 100
    seed : int, default 0
    l1_ratio : float, default 1
        Above 0, since ridge selects every column.
    groups : array of shape (n,), or the name of a column of X, optional
        Rows of one group stay in one half.
    tol : float, default 1e-6
        As for `fit`.
    **options
        `family`, `weights`, `penalty_factor` and the other keywords of `fit`.

    Returns
    -------
    Stability

    Examples
    --------
    >>> import jaxreg
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 30))
    >>> jaxreg.stability(X, X[:, 3] - X[:, 7] + rng.normal(size=100)).selected()
    [3, 7]
    """
    settings = {"lambdas": lambdas, "l1_ratio": l1_ratio, "tol": tol}
    agree_on_call(options, resamples=resamples, seed=seed, groups=groups, **settings)
    l1_ratio = scalar(l1_ratio, "l1_ratio", 0, 1)
    if l1_ratio == 0:
        raise ValueError("Ridge selects every column, so stability needs an l1_ratio above 0.")
    resamples = count(resamples, "resamples", 1, MOST_RESAMPLES)
    job = Job(X, y, tol, groups, **options)
    job.need_one_target("stability")
    values, size, _ = read_lambdas(lambdas, None, job.data.y)
    splits = make_halves(job.data, resamples, groups, seed)
    with job.running(resamples * size, size, 4 * resamples) as (prepared, _):
        resampler = Resampler(prepared, splits, l1_ratio)
        found = resampler.count_selections(
            resampler.build_sparse_grid(size) if values is None else values
        )
    job.warn_if_unconverged({l1_ratio: [found]}, splits)
    certified = bool(found.status.converged.all()), float(found.status.kkt.max())
    return Stability(job.schema, found.lambdas, found.frequency, resamples, l1_ratio, *certified)
