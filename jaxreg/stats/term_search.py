"""The search behind `stepwise`: which terms may move, and which move is best."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxreg.data.design import Design
from jaxreg.drivers.subsets import Candidates, Subsets
from jaxreg.errors import listing
from jaxreg.stats.likelihood import Likelihood
from jaxreg.stats.significance import deviance_test, information

TIE = 1e-7  # criteria this close differ only by rounding


class Terms(NamedTuple):
    """The t terms that a search chooses among."""

    names: list[str]  # (t,)
    columns: list[np.ndarray]
    within: np.ndarray  # (t, t) the row's term is part of the column's interaction

    def mask(self, chosen: np.ndarray) -> np.ndarray:
        """Return the columns (p,) of the `chosen` (t,) terms."""
        return np.repeat(chosen, list(map(len, self.columns)))


def read_terms(design: Design) -> Terms:
    """Return a formula's or a table's terms; in an array, each column is one."""
    if design.coding is None:
        p = len(design.names)
        return Terms(design.names, list(np.arange(p)[:, None]), np.zeros((p, p), bool))
    terms, columns = design.coding.terms, design.coding.term_columns()
    factors = [{part.factor for part in term.parts} for term in terms]
    within = np.zeros((len(terms), len(terms)), bool)
    for k in (k for k, own in enumerate(factors) if len(own) > 1):
        within[:, k] = [other < factors[k] for other in factors]
    return Terms([term.name for term in terms], [np.array(columns[t.name]) for t in terms], within)


def read_kept(keep: Any, terms: Terms, design: Design) -> np.ndarray:
    """Find terms by name, or in an array by position."""
    given = [] if keep is None else [keep] if np.ndim(keep) == 0 else list(keep)
    given, places = list(map(str, given)), {name: k for k, name in enumerate(terms.names)}
    if not design.named:
        places |= {str(k): k for k in places.values()}
    if design.coding is not None:  # C(name) also goes by the name inside it
        firsts = {columns[0]: k for k, columns in enumerate(terms.columns)}
        places |= {name: firsts[own[0]] for name, own in design.coding.term_columns().items()}
    if unknown := [term for term in given if term not in places]:
        raise ValueError(
            f"keep names {listing(unknown)}, but the terms are {listing(terms.names)}."
        )
    kept = np.isin(np.arange(len(terms.names)), [places[term] for term in given])
    return kept | terms.within[:, kept].any(axis=1)


class Step(NamedTuple):
    """A row of the history."""

    action: str
    term: str
    df: float
    aic: float
    bic: float
    p_value: float


@dataclass(frozen=True)
class TermSearch:
    """The settings of a search."""

    likelihood: Likelihood
    intercept: bool
    terms: Terms
    kept: np.ndarray  # (t,)
    direction: str
    criterion: str
    p_enter: float
    p_remove: float

    def movable(self, chosen: np.ndarray) -> np.ndarray:
        """Return the terms that may enter or leave. An interaction needs its parts."""
        leaving = chosen & ~self.kept & ~self.terms.within[:, chosen].any(axis=1)
        entering = ~chosen & ~self.terms.within[~chosen].any(axis=0)
        return np.flatnonzero(
            leaving & (self.direction != "forward") | entering & (self.direction != "backward")
        )

    def scores(self, found: Candidates) -> dict[str, np.ndarray]:
        """Return the criteria, and the tests against the first candidate."""
        own, ranks = self.likelihood, found.ranks + self.intercept
        deviance, tests = own.deviance(found.losses), []
        for lane in range(len(ranks)):
            small, large = (0, lane) if ranks[lane] > ranks[0] else (lane, 0)
            df, df_resid = ranks[large] - ranks[small], own.n - ranks[large] if own.linear else None
            tests.append(deviance_test(deviance[small], deviance[large], df, df_resid)[:3])
        named = zip(("statistic", "p_value", "df"), np.array(tests).T, strict=True)
        return information(own.loglik(found.losses), ranks, own.n) | dict(named) | {"rank": ranks}

    def best(self, scores: dict[str, np.ndarray], leaving: np.ndarray, fresh: np.ndarray) -> int:
        """Return the candidate to move to, among the `fresh` ones, or 0 to stop."""
        idle, rank = scores["df"] == 0, scores["rank"]
        if (leaving & idle).any():
            return int(np.flatnonzero(leaving & idle)[-1])
        # A model needs something to fit, and a row to spare.
        allowed = fresh & ~idle & (rank > 0) & (rank < self.likelihood.n)
        if self.criterion != "f":
            values = np.where(allowed, scores[self.criterion], np.inf)
            if rank[0] == 0 and allowed.any():
                return int(values.argmin())
            better = values.min() < scores[self.criterion][0] - TIE
            return int(np.argmax(values <= values.min() + TIE)) if better else 0
        p_value = scores["p_value"]
        if (weak := allowed & leaving & (p_value > self.p_remove)).any():
            return int(np.argmax(np.where(weak, p_value, 0)))
        strong = np.flatnonzero(allowed & ~leaving & (p_value < self.p_enter))
        # Very small p-values are all 0, and the AIC then tells them apart.
        return min(strong.tolist(), key=lambda k: (p_value[k], scores["aic"][k]), default=0)

    def run(self, subsets: Subsets) -> tuple[np.ndarray, list[Step]]:
        """Return the chosen terms (t,), and the rows of the history."""
        terms, point = self.terms, subsets.null_point
        chosen, seen = self.kept | (self.direction == "backward"), set()
        history: list[Step] = []
        if chosen.any() and not self.likelihood.linear:
            point = subsets.fit_subset(terms.mask(chosen))[0].point
        while True:
            movable = self.movable(chosen)
            moves = [terms.columns[k] for k in movable]
            found = subsets.fit_neighbors(terms.mask(chosen), point, moves)
            scores = self.scores(found)
            if not history:
                self._check_start(int(scores["rank"][0]))
                history.append(Step("start", "", 0, scores["aic"][0], scores["bic"][0], np.nan))
            seen.add(members := frozenset(np.flatnonzero(chosen).tolist()))
            fresh = np.array([False, *(members ^ {k} not in seen for k in movable.tolist())])
            if not (lane := self.best(scores, np.append(False, chosen[movable]), fresh)):
                return chosen, history
            k, point = movable[lane - 1], found.points[lane]
            chosen[k] ^= True
            numbers = (scores[name][lane] for name in ("df", "aic", "bic", "p_value"))
            history.append(Step("add" if chosen[k] else "drop", terms.names[k], *numbers))
            subsets.data.workers.report_checkpoint()

    def _check_start(self, rank: int) -> None:
        if rank >= self.likelihood.n:
            raise ValueError(
                f"The starting model has {rank} coefficients for {self.likelihood.n:g} rows, so it "
                'fits them exactly. Use direction="forward", or a lasso.'
            )
