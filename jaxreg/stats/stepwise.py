"""`stepwise`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
lazy import pandas
lazy from matplotlib.axes import Axes

from jaxreg.data.values import one_of, scalar
from jaxreg.models import summaries
from jaxreg.models.base import Predictor
from jaxreg.models.job import Job
from jaxreg.models.records import require
from jaxreg.models.storage import stored
from jaxreg.models.summaries import Summary, Text
from jaxreg.plots.scores import plot_steps
from jaxreg.stats.inference import COVARIANCES, Inference
from jaxreg.stats.likelihood import Likelihood
from jaxreg.stats.regressions import Options, classical_job, infer, prepare_subsets
from jaxreg.stats.term_search import TermSearch, read_kept, read_terms

OPTIMISTIC = (
    "The terms were selected on these same rows, so the p-values and intervals are optimistic. "
    "Judge the model on held-out rows."
)


@stored(
    model="Inference",
    direction="text",
    criterion="text",
    actions="texts",
    terms="texts",
    df="int S",
    aic="float S",
    bic="float S",
    p_value="float S",
)
@dataclass(frozen=True, eq=False, repr=False)
class Stepwise(Predictor):
    """What `stepwise` selected, and how. It predicts with `model`.

    Attributes
    ----------
    model : Inference
        The fit on the selected terms. It takes X with all its columns, or only with those.
    direction, criterion : str
    """

    model: Inference
    direction: str
    criterion: str
    actions: tuple[str, ...]  # (S,), as are the rest; `history` tabulates them
    terms: tuple[str, ...]
    df: np.ndarray
    aic: np.ndarray
    bic: np.ndarray
    p_value: np.ndarray

    def __post_init__(self) -> None:
        require(len(self.actions) == len(self.terms) == len(self.df), "a step is missing")

    @property
    def selected(self) -> list:
        """The terms in the order of X: names for a table or a formula, positions for an array."""
        schema = self.schema
        if schema.coding is not None:
            return [term.name for term in schema.coding.terms]
        if schema.named:
            return self.feature_names
        return np.flatnonzero(schema.chosen or [True] * len(schema.feature_names)).tolist()

    @property
    def history(self) -> pandas.DataFrame:
        """The start and each step: `action`, `term`, its `df` and `p_value`, `aic` and `bic`."""
        steps = {"action": self.actions, "term": self.terms, "df": self.df}
        scores = {"aic": self.aic, "bic": self.bic, "p_value": self.p_value}
        return pandas.DataFrame(steps | scores).rename_axis("step")

    def to_frame(self) -> pandas.DataFrame:
        """Return `history`."""
        return self.history

    def _parameters(self) -> tuple[np.ndarray, Any]:
        return self.model.coef, self.model.intercept

    def _moves(self) -> list[str]:
        signs = {"add": "+ ", "drop": "- "}
        pairs = zip(self.actions, self.terms, strict=True)
        return [signs.get(action, action) + term for action, term in pairs]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the criterion after each step; after F tests, the AIC.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default those of a new figure.

        Returns
        -------
        matplotlib Axes
        """
        name = "bic" if self.criterion == "bic" else "aic"
        return plot_steps(ax, self._moves(), getattr(self, name), name.upper())

    def _summary(self) -> Summary:
        parts = zip(self._moves(), self.df, self.aic, self.bic, self.p_value, strict=True)
        rows = [
            (move, str(df), f"{aic:.2f}", f"{bic:.2f}", summaries.number(p_value, 3))
            for move, df, aic, bic, p_value in parts
        ]
        title = f"Stepwise selection ({self.direction}, by {self.criterion.upper()})"
        table: summaries.Table = [("", "df", "AIC", "BIC", "p"), *rows]
        return [f"{title}: {len(self.selected)} term(s)", table, *self.model._summary()]

    def summary(self) -> Text:
        """Return the steps and the model's summary as text, which is HTML in a notebook."""
        return Text(self._summary())


def _job_for_terms(X: Any, y: Any, family: str, options: Options) -> Job:
    job = classical_job(X, y, family, options)
    coding = job.data.design.coding
    if not job.task.fit_intercept and coding and any(each.levels for each in coding.factors):
        # No category can count on another to stand in for its baseline.
        return classical_job(X, y, family, options, baselines=False)
    return job


def stepwise(
    X: Any,
    y: Any,
    family: str = "gaussian",
    direction: str = "both",
    criterion: str = "aic",
    *,
    keep: Sequence[str | int] | None = None,
    p_enter: float = 0.05,
    p_remove: float = 0.1,
    cov: str = "classical",
    **options: Unpack[Options],
) -> Stepwise:
    """Select terms for `ols` or `logit`, one at a time.

    A category enters and leaves whole, and an interaction is only ever there with its parts. The
    final p-values are optimistic, because they ignore the search.

    Parameters
    ----------
    X, y
        As for `ols`. A formula gives the terms to choose from.
    family : {"gaussian", "binomial"}, default "gaussian"
    direction : {"forward", "backward", "both"}, default "both"
        "backward" starts from all terms, and the others from none.
    criterion : {"aic", "bic", "f"}, default "aic"
        "f" goes by each term's F test, or for the binomial family by its likelihood ratio.
    keep : list of terms, optional
        They are in every model.
    p_enter, p_remove : float, default 0.05 and 0.1
        Under "f", a term enters with a p-value below the first, and leaves above the second.
    cov : {"classical", "hc3"}, default "classical"
        For the final model. The search does not use it.
    **options
        `weights`, `fit_intercept`, `missing` and `positive_class`, as for `ols` and `logit`. Rows
        are dropped once, for all terms.

    Returns
    -------
    Stepwise

    Raises
    ------
    SeparationError
        If the first or the last model separates the classes.

    Examples
    --------
    >>> import jaxreg
    >>> from sklearn.datasets import load_diabetes
    >>> jaxreg.stepwise(load_diabetes(as_frame=True).frame, "target").selected
    ['sex', 'bmi', 'bp', 's1', 's2', 's5']
    """
    one_of(family, "family", ("gaussian", "binomial"))
    one_of(direction, "direction", ("forward", "backward", "both"))
    one_of(criterion, "criterion", ("aic", "bic", "f"))
    one_of(cov, "cov", COVARIANCES)
    p_enter, p_remove = scalar(p_enter, "p_enter", 0, 1), scalar(p_remove, "p_remove", 0, 1)
    if direction == "both" and p_enter > p_remove:
        raise ValueError("p_enter must not be above p_remove, or a term would enter only to leave.")
    job = _job_for_terms(X, y, family, options)
    terms = read_terms(job.data.design)
    search = TermSearch(
        terms=terms,
        kept=read_kept(keep, terms, job.data.design),
        likelihood=Likelihood(job),
        intercept=job.task.fit_intercept,
        direction=direction,
        criterion=criterion,
        p_enter=p_enter,
        p_remove=p_remove,
    )
    with prepare_subsets(job) as subsets:
        chosen, history = subsets.data.workers.run_job(lambda: search.run(subsets))
        model = replace(infer(job, subsets, terms.mask(chosen), cov), notes=(OPTIMISTIC,))
    actions, names, df, aic, bic, p_value = zip(*history, strict=True)
    return Stepwise(
        schema=model.schema,
        model=model,
        direction=direction,
        criterion=criterion,
        actions=actions,
        terms=names,
        df=np.array(df, int),
        aic=np.array(aic),
        bic=np.array(bic),
        p_value=np.array(p_value),
    )
