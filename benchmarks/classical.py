"""Time `ols`, `logit` and `stepwise` against statsmodels. Times are seconds."""

from functools import partial

import numpy as np
import statsmodels.api as sm
from cases import simulated
from contestants import timed
from duels import first_and_warm, main, report

import jaxreg


def their_fit(X, y, binary):
    return sm.Logit(y, X).fit(disp=0) if binary else sm.OLS(y, X).fit()


def their_table(X, y, binary):
    fit = their_fit(X, y, binary)
    return np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()])


def regression(n, p, binary, _):
    """Time a fit and its table. statsmodels is given its constant column beforehand."""
    X, y = simulated(n, p, binary)
    fit, theirs = jaxreg.logit if binary else jaxreg.ols, (sm.add_constant(X), y, binary)
    ours = first_and_warm(lambda: fit(X, y).table, 2)
    peer = first_and_warm(partial(their_table, *theirs), 2)[1]
    np.testing.assert_allclose(fit(X, y).table, their_table(*theirs), rtol=1e-6, atol=1e-12)
    report(f"{fit.__name__}, {n:,} x {p}", ours, statsmodels=peer)


def their_search(X, y, binary, direction):
    """Run the same search by AIC, with one fit for each candidate."""
    X, p = sm.add_constant(X), X.shape[1]

    def aic(columns):
        return their_fit(X[:, [0, *(j + 1 for j in sorted(columns))]], y, binary).aic

    chosen = set(range(p * (direction == "backward")))
    best = aic(chosen)
    while True:
        scores = {j: aic(chosen ^ {j}) for j in (chosen if direction == "backward" else range(p))}
        if min(scores.values(), default=np.inf) >= best:
            return sorted(chosen)
        best, chosen = min(scores.values()), chosen ^ {min(scores, key=scores.get)}


def search(n, p, binary, direction, _):
    X, y = simulated(n, p, binary)
    run = partial(jaxreg.stepwise, X, y, family := "binomial" if binary else "gaussian", direction)
    ours, (seconds, selected) = (
        first_and_warm(run),
        timed(partial(their_search, X, y, binary, direction)),
    )
    assert run().selected == selected
    report(f"stepwise, {family}, {direction}, {n:,} x {p}", ours, statsmodels=seconds)


NAMES = {False: "ols", True: "logit"}
DUELS = {
    **{
        f"{name}-{n}": partial(regression, n, p, binary)
        for binary, name in NAMES.items()
        for n, p in [(200_000, 100), (10_000, 30), (400, 10)]
    },
    **{
        f"stepwise-{name}-{direction}-{n}": partial(search, n, p, binary, direction)
        for binary, name in NAMES.items()
        for n, p, direction in [(5000, 60, "both"), (5000, 60, "backward"), (400, 10, "both")]
    },
}

if __name__ == "__main__":
    main(DUELS, __doc__)
