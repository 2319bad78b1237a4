"""Seeded random problems, against L-BFGS-B on a well-conditioned form of each."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax
from scipy.stats import ortho_group

import jaxreg

FAMILIES = ("gaussian", "binomial", "poisson", "multinomial")
CLASS_COUNT = 3
FREE_COUNT = 3


def compute_loss(family, y, eta):
    """Return each row's loss (n,) and its gradient in `eta` (n, Q)."""
    if family == "multinomial":
        indicators = np.eye(CLASS_COUNT)[y]
        return logsumexp(eta, axis=1) - (indicators * eta).sum(1), softmax(eta, axis=1) - indicators
    y = y[:, None]
    if family == "gaussian":
        value, gradient = (eta - y) ** 2 / 2, eta - y
    elif family == "binomial":
        value, gradient = np.logaddexp(0, eta) - y * eta, expit(eta) - y
    else:
        value, gradient = np.exp(eta) - y * eta + y * np.log(np.maximum(y, 1)) - y, np.exp(eta) - y
    return value[:, 0], gradient


def draw_response(rng, family, signal):
    if family == "gaussian":
        return signal + rng.normal(size=len(signal))
    if family == "binomial":
        return rng.binomial(1, expit(signal))
    if family == "poisson":
        return rng.poisson(np.exp(signal / 2))
    return np.argmax(signal[:, None] * [-1, 0, 1] + rng.gumbel(size=(len(signal), 3)), axis=1)


def draw_mixing_matrix(rng, size, condition):
    left, right = ortho_group.rvs(size, 2, random_state=rng)
    return left * np.geomspace(1, 1 / condition, size) @ right


@dataclass
class SweepProblem:
    family: str
    X: np.ndarray
    reference_X: np.ndarray  # X with a well-conditioned basis for its unpenalized columns
    y: np.ndarray
    weights: np.ndarray
    penalty_factor: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    l1_ratio: float

    def get_options(self):
        names = ("family", "weights", "penalty_factor", "l1_ratio")
        options = {name: getattr(self, name) for name in names} | {"standardize": False}
        if np.isfinite(self.lower).any() or np.isfinite(self.upper).any():
            options |= {"lower": self.lower, "upper": self.upper}
        return options

    def compute_objective(self, X, coef, intercept, lam):
        coef = np.atleast_2d(coef)
        loss = compute_loss(self.family, self.y, X @ coef.T + intercept)[0]
        penalty = self.l1_ratio * np.abs(coef) + (1 - self.l1_ratio) * coef**2 / 2
        return np.average(loss, weights=self.weights) + lam * (penalty @ self.penalty_factor).sum()

    def solve_reference(self, lam):
        """Return the minimum objective. Each coefficient is a difference of nonnegative parts."""
        X, shares = self.reference_X, self.weights / self.weights.sum()
        class_count = CLASS_COUNT if self.family == "multinomial" else 1
        l1, l2 = (lam * self.penalty_factor * share for share in (self.l1_ratio, 1 - self.l1_ratio))

        def evaluate_objective(point):
            parts = point[class_count:].reshape(2, class_count, -1)
            coef = parts[0] - parts[1]
            loss, gradient = compute_loss(self.family, self.y, X @ coef.T + point[:class_count])
            smooth = (shares * gradient.T) @ X + l2 * coef
            value = shares @ loss + (parts @ l1).sum() + (coef**2 @ l2).sum() / 2
            return value, np.concatenate([shares @ gradient, l1 + smooth, l1 - smooth], axis=None)

        limits = np.concatenate(
            [np.tile(bound, class_count) for bound in (self.upper, -self.lower)]
        )
        bounds = [(None, None)] * class_count + [(0, limit) for limit in limits]
        options = {"ftol": 1e-16, "gtol": 1e-11, "maxiter": 5000, "maxcor": 40}
        point = np.zeros(len(bounds))
        for _ in range(4):  # a line search can fail early, and a restart goes on from there
            point = minimize(evaluate_objective, point, jac=True, bounds=bounds, options=options).x
        return evaluate_objective(point)[0]


def draw_problem(seed, family):
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    row_count, column_count = [(150, 8), (200, 40), (70, 110), (1100, 20), (260, 150)][seed % 5]
    X = rng.normal(size=(row_count, column_count))
    y = draw_response(rng, family, X[:, 0] / 2 + X[:, 4] - X[:, 5])
    condition = 10.0 ** rng.choice([0, 3, 6, 10])
    X[:, 4:8] = X[:, 4:8] @ draw_mixing_matrix(rng, 4, condition)
    reference_X = X.copy()
    penalty_factor = rng.uniform(0.5, 2, column_count)
    lower, upper = np.full(column_count, -np.inf), np.full(column_count, np.inf)
    if rng.random() < 0.6:
        penalty_factor[:FREE_COUNT] = 0
        X[:, :FREE_COUNT] = X[:, :FREE_COUNT] @ draw_mixing_matrix(rng, FREE_COUNT, condition)
    if rng.random() < 0.5:
        lower[FREE_COUNT:] = rng.choice([-np.inf, -0.1, 0], column_count - FREE_COUNT)
        upper[FREE_COUNT:] = rng.choice([np.inf, 0.3], column_count - FREE_COUNT)
    weights = rng.choice([0, 0.3, 1, 4], row_count, p=[0.05, 0.25, 0.6, 0.1])
    l1_ratio = rng.choice([0, 0.5, 1, 1])
    return SweepProblem(family, X, reference_X, y, weights, penalty_factor, lower, upper, l1_ratio)


def check_problem(problem):
    lambdas = np.geomspace(0.3, 0.01, 12)
    path = jaxreg.path(problem.X, problem.y, lambdas, **problem.get_options())
    assert path.converged.all()
    assert np.all((path.coef >= problem.lower) & (path.coef <= problem.upper))
    null_value = problem.compute_objective(problem.X, 0 * path.coef[0], 0, 0)
    for index in (3, 11):
        fit = path.coef[index], path.intercept[index], lambdas[index]
        error = problem.compute_objective(problem.X, *fit) - problem.solve_reference(lambdas[index])
        assert abs(error) < 1e-6 * null_value


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(20))
def test_path_reaches_the_reference_minimum(seed, family):
    check_problem(draw_problem(seed, family))
