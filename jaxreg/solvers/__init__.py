"""The numerical methods, as pure functions that run eagerly on NumPy arrays or traced on JAX's.

`jaxreg.runtime.arrays` defines the shape letters.
"""
