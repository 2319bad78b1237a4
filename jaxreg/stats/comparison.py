"""`compare`."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import pandas

from jaxreg.data.dataset import make_dataset
from jaxreg.data.folds import make_folds
from jaxreg.data.freezing import Recipe
from jaxreg.data.sources import Sources, read_sources
from jaxreg.drivers.task import Split
from jaxreg.errors import SeparationError
from jaxreg.models.base import Result
from jaxreg.models.metrics import Scorer
from jaxreg.stats.contest import Contest, make_contest


def _family(sources: Sources) -> str:
    """Take text, and any two distinct values, for classes."""
    labels = sources.y_reader.labels(sources.y, "y")[0]
    text = isinstance(labels[0], str)
    return "binomial" if len(labels) == 2 else "multinomial" if text else "gaussian"


def _check_candidates(candidates: Any) -> None:
    if not isinstance(candidates, Mapping) or not candidates:
        raise ValueError('candidates must be a dict, such as {"lasso": jaxreg.cv}.')
    for name, candidate in candidates.items():
        if isinstance(candidate, Result):
            raise ValueError(
                f"{name!r} is fitted already, and would have seen the held-out rows. Give the way "
                "to fit it, such as jaxreg.cv or functools.partial(jaxreg.cv, l1_ratio=0)."
            )
        if isinstance(candidate, type) or not (hasattr(candidate, "fit") or callable(candidate)):
            raise ValueError(
                f"{name!r} must be an estimator, such as Ridge(), or a function of (X, y)."
            )


def _fold_scores(
    contest: Contest, scorer: Scorer, splits: Sequence[Split], name: Any, candidate: Any
) -> np.ndarray:
    parts = []
    for split in splits:
        try:
            errors = contest.errors(contest.predict(candidate, split), split.test, scorer.name)
        except (TypeError, ValueError) as error:
            kind = SeparationError if isinstance(error, SeparationError) else ValueError
            raise kind(f"{name!r} failed in {split.name}: {error}") from error
        weights = contest.data.weights[split.test]
        parts.append(errors if scorer.name == "auc" else [np.average(errors, weights=weights)])
    return scorer.fold_scores(np.concatenate(parts)[:, None])[:, 0]


def compare(
    candidates: Mapping[Any, Any],
    X: Any,
    y: Any,
    folds: Any = 10,
    metric: str | None = None,
    seed: int | None = 0,
    *,
    family: str | None = None,
    weights: Any = None,
    groups: Any = None,
    missing: str = "raise",
) -> pandas.DataFrame:
    """Score several ways of fitting on the same folds.

    Each sees only a fold's training rows, so its scaling, transforms, selection and choice of
    lambda all happen inside the fold. Only the lists of categories' levels come from all rows.

    Parameters
    ----------
    candidates : dict
        Each value is a function of (X, y) that returns a model, such as `jaxreg.ols` or
        ``partial(jaxreg.cv, l1_ratio=0)``, or any scikit-learn estimator, which is cloned. An
        estimator gets a column for each level, unless it holds an encoder of its own.
    X, y
        As for `fit`, with one target. A function is given a formula and its table in the same way.
    folds, seed, groups
        As for `cv`. A candidate's own folds keep the groups whole if it takes `groups` or any
        keywords, or is an estimator with a group splitter.
    metric : str, optional
        One of `cv`'s; by default "mse" for numbers and "accuracy" for classes.
    family : str, optional
        What y is. By default text, and any two distinct values, are classes. jaxreg's own functions
        are told the family, unless a `partial` has fixed it.
    weights : array of shape (n,), or the name of a column of X, optional
        For the fits and for the scores.
    missing : {"raise", "drop"}, default "raise"
        Rows are dropped once, for all candidates.

    Returns
    -------
    DataFrame
        A row for each candidate: the `mean` score and its `se` as in `cv`, how far it is `behind`
        the best with the paired `behind_se`, and the `seconds` that it took.

    Examples
    --------
    >>> import jaxreg
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> ways = {"ols": jaxreg.ols, "tree": DecisionTreeRegressor(max_depth=3)}
    >>> jaxreg.compare(ways, *load_diabetes(return_X_y=True), metric="r2")["mean"].idxmax()
    'ols'
    """
    _check_candidates(candidates)
    per_row = {"weights": weights, "groups": groups}
    sources = read_sources(X, y, per_row, Recipe(True, False), missing)
    data = make_dataset(sources, family or _family(sources), weights=weights)
    if data.y.shape[1:] not in ((), (1,)):
        raise ValueError(f"compare takes one target, but y has the shape {data.y.shape}.")
    data = data.each_target()[0]
    splits = make_folds(data, folds, groups, seed)
    scorer = Scorer(metric or ("mse" if data.classes is None else "accuracy"), data, splits)

    contest = make_contest(sources, data, X, y, weights, groups)
    columns, seconds = [], []
    for name, candidate in candidates.items():
        start = time.perf_counter()
        columns.append(_fold_scores(contest, scorer, splits, name, candidate))
        seconds.append(time.perf_counter() - start)

    scores, sign = np.column_stack(columns), -1 if scorer.metric.rising else 1
    mean, se = scorer.mean_and_se(scores)
    gaps = sign * (scores - scores[:, [np.nanargmin(sign * mean)]]) + 0.0  # not -0.0 for the best
    behind, behind_se = scorer.mean_and_se(gaps)
    found = {"mean": mean, "se": se, "behind": behind, "behind_se": behind_se, "seconds": seconds}
    index = pandas.Index(list(candidates), name="candidate", tupleize_cols=False)
    return pandas.DataFrame(found, index).rename_axis(columns=scorer.name)
