"""Least squares with the least norm in the penalty's units, which is the limit of ridge."""

import numpy as np

from jaxreg.drivers.driver import Driver, PathResult
from jaxreg.solvers.ridge import should_use_spectrum

# Up to this rounding error, ridge's closed form is as accurate as Newton's method, and faster.
MAX_CLOSED_FORM_ERROR = 1e-12


def solve_min_norm(driver: Driver) -> tuple[list[PathResult], np.ndarray | None]:
    """Fit every target on all rows. Also returns any positive eigenvalues, descending."""
    data, solver = driver.data, driver.all_rows

    def solve_at(lam: float) -> list[PathResult]:
        return list(
            driver.solve_grids(0.0, dict.fromkeys(driver.targets, np.array([lam]))).values()
        )

    if not should_use_spectrum(solver.batch.problem, data.task.config.max_exact_size):
        return solve_at(0.0), None
    decomposition = data.workers.run_job(lambda: solver.get_decomposition(0, 0.0))
    if not decomposition.is_from_rows and decomposition.relative_error <= MAX_CLOSED_FORM_ERROR:
        return solve_at(decomposition.values[-1] * np.finfo(float).eps ** 2), decomposition.values
    results = solve_at(0.0)
    summary = solver.batch.summary
    features = np.s_[0, 0, 1 : 1 + data.task.X.shape[1]]
    if summary.is_free[features].any():
        return results, decomposition.values

    assert summary.penalty.l2 is not None
    directions, values, _ = data.executor.fetch_arrays(decomposition.spectrum)
    is_usable = summary.columns.is_usable[features]
    spread = data.transform.scale / np.where(is_usable, summary.loss.inverse_scale[features], 1)
    directions = directions[:, features[2]] / spread
    means = (data.transform.origin + summary.loss.center[features]) * data.transform.scale
    # A direction along which X varies by no more than the rounding of its own type is not real.
    roundoff = np.finfo(data.task.X.dtype).eps * np.linalg.norm(
        directions * np.hypot(means, spread), axis=1
    )
    is_real = np.sqrt(values) > roundoff
    if is_real.sum() < is_usable.sum():
        # Newton's method shortens the standardized coefficients, so move along the aliases.
        squared_scale = summary.penalty.l2[features] * is_usable * spread**2
        for result in results:
            shortest = (result.coef * squared_scale) @ directions[is_real].T @ directions[is_real]
            result.intercept[:] += (result.coef - shortest) @ means
            result.coef[:] = shortest
    return results, -np.sort(-values[is_real])
