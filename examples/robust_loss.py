"""A robust loss of one's own: write one function, and get paths and cross-validation."""

import jax.numpy as jnp
import numpy as np

import jaxreg


def huber(y, eta, delta):
    """Grow as a square within `delta` of y, and as a line beyond."""
    miss = jnp.abs(y - eta)
    return jnp.where(miss < delta, (y - eta) ** 2 / 2, delta * (miss - delta / 2))


rng = np.random.default_rng(0)
X = rng.normal(size=(300, 20))
truth = np.array([3.0, -2.0, 1.0] + [0.0] * 17)
y = X @ truth + rng.normal(size=300)
y[:30] += rng.normal(scale=50, size=30)  # a tenth of the rows are wild

robust = jaxreg.cv(X, y, family=jaxreg.Family(huber, name="huber", parameters=(1.35,)))
squared = jaxreg.cv(X, y)
print(robust)

errors = [np.linalg.norm(result.best.coef - truth) for result in (robust, squared)]
print("\nDistance from the true coefficients: Huber {:.2f}, squared loss {:.2f}".format(*errors))
