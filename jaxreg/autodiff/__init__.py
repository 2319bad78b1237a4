"""The solver inside a caller's JAX program: static shapes, batching rules and derivatives."""
