"""A lasso as a layer: learn the dictionary whose sparse codes best clean up noisy signals."""

import jax
import jax.numpy as jnp
import optax

import jaxreg

LENGTH, ATOMS, BATCH = 20, 12, 64
truth = jax.random.normal(jax.random.key(0), (LENGTH, ATOMS))


def signals(key):
    """Return noisy and clean signals (BATCH, LENGTH), each made of about two atoms."""
    keys = jax.random.split(key, 3)
    codes = jax.random.normal(keys[0], (BATCH, ATOMS))
    clean = (codes * jax.random.bernoulli(keys[1], 2 / ATOMS, codes.shape)) @ truth.T
    return clean + 0.5 * jax.random.normal(keys[2], clean.shape), clean


def denoise(params, signal):
    """Code one signal by a lasso on the dictionary, and rebuild it from the code."""
    dictionary, lam = params["dictionary"], jnp.exp(params["log_lam"])
    fit = jaxreg.solve(dictionary, signal, lam, standardize=False, fit_intercept=False)
    return dictionary @ fit.coef


def loss(params, noisy, clean):
    """Return the mean squared error over a batch."""
    return jnp.mean((jax.vmap(denoise, (None, 0))(params, noisy) - clean) ** 2)


optimizer = optax.adam(0.05)


@jax.jit
def step(params, state, key):
    """Take one step on a new batch. The gradient passes through the lasso's solution."""
    value, gradient = jax.value_and_grad(loss)(params, *signals(key))
    updates, state = optimizer.update(gradient, state)
    return optax.apply_updates(params, updates), state, value


params = {
    "dictionary": jax.random.normal(jax.random.key(1), truth.shape),
    "log_lam": jnp.float32(-2),
}
state, losses = optimizer.init(params), []
for key in jax.random.split(jax.random.key(2), 300):
    params, state, value = step(params, state, key)
    losses.append(float(value))

print(f"Squared error: {losses[0]:.3f} at first, {losses[-1]:.3f} after training; noise 0.250")
