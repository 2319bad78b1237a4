"""Time tables against arrays, and the estimators against their namesakes. Times are seconds."""

import warnings
from functools import partial

import jax
import numpy as np
import pandas as pd
from cases import simulated
from contestants import timed
from duels import first_and_warm, main, report
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV

import jaxreg


def table(n, p, _):
    """Time `cv` on an array and on a DataFrame in turns, so that both meet the same noise."""
    X, y = simulated(n, p)
    runs = [partial(jaxreg.cv, each, y) for each in (X, pd.DataFrame(X).add_prefix("x"))]
    first, rounds = timed(runs[0])[0], []
    while len(rounds) < 5 or np.sum(rounds) < 3:
        rounds.append([timed(run)[0] for run in runs])
    array, frame = np.min(rounds, axis=0)
    report(f"cv on an array, {n:,} x {p:,}", (first, array), DataFrame=frame)


def estimator(name, parameters, _):
    """Time both at their defaults. The namesake also gets all cores, where it can use them."""
    warnings.simplefilter("ignore")
    for n, p in SIZES:
        X, y = simulated(n, p, name.startswith("Logistic"))
        ours = first_and_warm(partial(getattr(jaxreg, name)(**parameters).fit, X, y), 0.5)
        peers = [getattr(linear_model, name)(**parameters)]
        if name.endswith("CV") and name != "RidgeCV":
            peers.append(getattr(linear_model, name)(n_jobs=-1, **parameters))
        best = min(first_and_warm(partial(peer.fit, X, y), 0.5)[1] for peer in peers)
        shown = ", ".join(f"{key}={value}" for key, value in parameters.items())
        report(f"{name}({shown}), {n:,} x {p:,}", ours, namesake=best)


def grid_search(_):
    """Count the compilations of a search over one alpha, and then of one over twenty."""
    X, y = simulated(2000, 50)
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    for alphas in ([0.1], np.geomspace(1, 1e-3, 20)):
        events.clear()
        seconds = timed(partial(GridSearchCV(jaxreg.Lasso(), {"alpha": alphas}).fit, X, y))[0]
        count = sum("backend_compile" in name for name in events)
        print(f"GridSearchCV over {len(alphas)} alpha(s): {count} compilations, {seconds:.2f} s")


SIZES = [(500, 20), (20_000, 300)]
ESTIMATORS = [
    ("LassoCV", {}),
    ("ElasticNetCV", {}),
    ("RidgeCV", {}),
    ("RidgeCV", {"cv": 5}),
    ("LogisticRegressionCV", {}),
    ("LinearRegression", {}),
    ("Ridge", {}),
    ("Lasso", {"alpha": 0.01}),
    ("ElasticNet", {"alpha": 0.01}),
    ("LogisticRegression", {}),
]
DUELS = {
    **{f"table-{n}": partial(table, n, p) for n, p in [(442, 10), (50_000, 500), (200, 20_000)]},
    **{f"estimator-{case[0]}-{k}": partial(estimator, *case) for k, case in enumerate(ESTIMATORS)},
    "grid-search": grid_search,
}

if __name__ == "__main__":
    main(DUELS, __doc__)
