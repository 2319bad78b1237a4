"""Reference answers from NumPy and scikit-learn. Nothing here uses jaxreg."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import entr, expit
from sklearn.linear_model import ElasticNet

TEN_FOLDS = np.arange(100) % 10


@dataclass
class Reference:
    """One problem; the fields are jaxreg's keywords."""

    X: np.ndarray
    y: np.ndarray
    family: str = "gaussian"
    l1_ratio: float = 1.0
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    penalty_factor: np.ndarray | None = None
    standardize: bool = True
    fit_intercept: bool = True

    def __post_init__(self):
        self.X, self.y = np.asarray(self.X, float), np.asarray(self.y, float)
        n, p = self.X.shape
        self.weights = np.ones(n) if self.weights is None else np.asarray(self.weights, float)
        self.offset = np.zeros(n) if self.offset is None else self.offset
        self.w = self.weights / self.weights.sum()
        self.mean = self.w @ self.X
        constant = np.ptp(self.X[self.w > 0], axis=0) == 0
        self.sd = np.where(constant, 0, np.sqrt(self.w @ (self.X - self.mean) ** 2))
        factor = np.ones(p) if self.penalty_factor is None else np.asarray(self.penalty_factor)
        self.kept = np.isfinite(factor) & ~(constant & self.fit_intercept)
        factor = np.where(self.kept, factor, 0)
        scale = self.sd if self.standardize else 1
        self.l1 = self.l1_ratio * factor * scale
        self.l2 = (1 - self.l1_ratio) * factor * scale**2

    def rows(self, rows):
        parts = {name: getattr(self, name)[rows] for name in ("X", "y", "weights", "offset")}
        return replace(self, **parts)

    def response(self, eta):
        return eta if self.family == "gaussian" else expit(eta)

    def loss(self, eta):
        if self.family == "gaussian":
            return self.w @ (self.y - eta) ** 2 / 2
        return self.w @ np.logaddexp(0, (1 - 2 * self.y) * eta)

    def eta(self, coef, intercept):
        return self.X @ coef + intercept + self.offset

    def objective(self, coef, intercept, lam):
        penalty = self.l1 @ np.abs(coef) + self.l2 @ coef**2 / 2
        return self.loss(self.eta(coef, intercept)) + lam * penalty

    def null(self):
        if not self.fit_intercept:
            return self.loss(self.offset)
        if self.family == "gaussian":
            return self.loss(self.offset + self.w @ (self.y - self.offset))
        best = brentq(lambda b: self.w @ (expit(self.offset + b) - self.y), -100, 100)
        return self.loss(self.offset + best)

    def gradient(self, coef, intercept):
        return (self.w * (self.response(self.eta(coef, intercept)) - self.y)) @ self.X

    def duality_gap(self, coef, intercept, lam):
        """Bound the objective's error from above; every kept column must be penalized."""
        fitted = self.response(self.eta(coef, intercept))
        residual = self.y - fitted
        if self.fit_intercept:
            bend = np.ones_like(fitted) if self.family == "gaussian" else fitted * (1 - fitted)
            residual -= bend * (self.w @ residual) / (self.w @ bend)
        pull = np.abs((self.w * residual) @ (self.X - self.fit_intercept * self.mean))[self.kept]
        l1, l2 = lam * self.l1[self.kept], lam * self.l2[self.kept]

        def dual(share):
            """Return the dual objective at a share of the residual; any share gives a bound."""
            point, over = share * residual, np.maximum(share * pull - l1, 0)
            value = -np.sum(over**2 / (2 * l2)) if self.l1_ratio < 1 else 0
            if self.family == "binomial":
                miss = np.abs(point)
                return value + self.w @ (entr(miss) + entr(1 - miss) - point * self.offset)
            y = self.y - self.offset
            return value + self.w @ (point * (y - self.fit_intercept * (self.w @ y) - point / 2))

        shares = [1 / max(1, (pull / l1).max())] if self.l1_ratio else []
        if self.l1_ratio < 1:
            shares += [1, *(1 - np.geomspace(1e-10, 1e-3, 15))]
        return self.objective(coef, intercept, lam) - max(map(dual, shares))

    def _least_squares(self, z, w, lam):
        """Minimize the penalized, weighted squared error of z. Returns coef and intercept."""
        free = self.kept & (lam * (self.l1 + self.l2) == 0)
        penalized, root = self.kept & ~free, np.sqrt(w)
        base = np.column_stack([self.X[:, free], np.full(len(z), float(self.fit_intercept))])
        length = np.linalg.norm(base, axis=0) + (np.abs(base).max(axis=0) == 0)
        both = root[:, None] * np.column_stack([self.X[:, penalized], z])
        along = np.linalg.lstsq(root[:, None] * base / length, both)[0] / length[:, None]
        both -= root[:, None] * base @ along
        A, b, l1, l2 = both[:, :-1], both[:, -1], self.l1[penalized], self.l2[penalized]
        if not penalized.any():
            beta = np.zeros(0)
        elif self.l1_ratio == 0:
            U, s, Vt = np.linalg.svd(A / np.sqrt(l2), full_matrices=False)
            s = np.where(s > 1e-14 * s[0], s, 0)
            beta = (s * (b @ U) / (s**2 + lam)) @ Vt / np.sqrt(l2)
        else:
            if self.l1_ratio < 1:  # the ridge part, as extra rows
                A, b = np.vstack([A, np.diag(np.sqrt(lam * l2))]), np.append(b, 0 * l2)
            solver = ElasticNet(
                lam / len(b),
                l1_ratio=1,
                fit_intercept=False,
                precompute=A.shape[0] > A.shape[1],
                tol=1e-14,
                max_iter=20_000,
            )
            with warnings.catch_warnings(action="ignore"):
                beta = solver.fit(A / l1, b).coef_ / l1
        coef, rest = np.zeros(self.X.shape[1]), along @ np.append(-beta, 1)
        coef[penalized], coef[free] = beta, rest[:-1]
        return coef, rest[-1]

    def solve(self, lam):
        """Return coef and intercept: scikit-learn or an SVD, inside Newton's method if needed."""
        if self.family == "gaussian":
            return self._least_squares(self.y - self.offset, self.w, lam)
        point = np.zeros(self.X.shape[1] + 1)
        for _ in range(100):
            eta = self.eta(point[:-1], point[-1])
            bend = np.maximum(expit(eta) * expit(-eta), 1e-12)
            z = eta - self.offset + (self.y - expit(eta)) / bend
            step = np.append(*self._least_squares(z, self.w * bend, lam)) - point
            before = self.objective(point[:-1], point[-1], lam)
            while (after := self.objective((point + step)[:-1], (point + step)[-1], lam)) > before:
                step /= 2
            point += step
            if before - after < 1e-15:
                break
        return point[:-1], point[-1]

    def held_out(self, train, test, lambdas):
        """Refit on `train`. Returns the problem on `test`, and its predictors (L, rows)."""
        fitted, scored = self.rows(train), self.rows(test)
        return scored, np.array([scored.eta(*fitted.solve(lam)) for lam in lambdas])

    def fold_deviances(self, folds, lambdas):
        """Return (K, L) deviances by explicit refits, for fold ids or (train, test) pairs."""
        if isinstance(folds, np.ndarray):
            folds = [(folds != k, folds == k) for k in np.unique(folds)]
        refits = (self.held_out(train, test, lambdas) for train, test in folds)
        return np.array([[2 * scored.loss(eta) for eta in etas] for scored, etas in refits])


def worst_gap(reference, path):
    """Return the largest duality gap on a path, as a share of the null objective."""
    fits = zip(path.coef, path.intercept, path.lambdas, strict=True)
    return max(reference.duality_gap(*fit) for fit in fits) / reference.null()


def excess(reference, model):
    """Return how far a model's objective is above the reference's, over the null objective."""
    ours = reference.objective(model.coef, model.intercept, model.lam)
    return (ours - reference.objective(*reference.solve(model.lam), model.lam)) / reference.null()


def simulate(rng, n, p, family="gaussian", correlation=0.3):
    """Draw equicorrelated columns on different scales, with a few that carry signal."""
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, p))
    X += np.sqrt(correlation) * rng.normal(size=(n, 1))
    eta = X[:, :3] @ [1.0, -2.0, 0.5]
    y = eta + rng.normal(size=n) if family == "gaussian" else 1.0 * (rng.random(n) < expit(eta))
    return X * rng.uniform(0.5, 3, p) + rng.normal(size=p), y
