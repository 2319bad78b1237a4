"""A bootstrap of the lasso as one `vmap`: each resample is a vector of row weights."""

import jax
import jax.numpy as jnp
from sklearn.datasets import load_diabetes

import jaxreg

jax.config.update("jax_enable_x64", True)

diabetes = load_diabetes(scaled=False)
X, y = diabetes.data, diabetes.target
n = len(y)


def refit(key):
    """Draw n rows with replacement, and fit on how often each was drawn."""
    counts = jnp.bincount(jax.random.randint(key, (n,), 0, n), length=n)
    return jaxreg.solve(X, y, lam=2.0, weights=counts)


fits = jax.jit(jax.vmap(refit))(jax.random.split(jax.random.key(0), 1000))

low, high = jnp.quantile(fits.coef, jnp.array([0.025, 0.975]), axis=0)
selected = (fits.coef != 0).mean(axis=0)
print(f"{fits.converged.sum()} of 1000 fits converged. These ranges show how the lasso varies;")
print("they are not confidence intervals, because the penalty shrinks every fit.")
for name, *row in zip(diabetes.feature_names, selected, low, high, strict=True):
    print("{:<4} selected {:4.0%}, from {:7.2f} to {:7.2f}".format(name, *row))
