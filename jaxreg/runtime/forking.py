"""Detect a process that was forked after JAX started. Importing this does not import JAX."""

import os
import sys

_was_jax_started = False  # as of the last fork
_is_unusable_child = False


def _record_jax_state() -> None:
    # The query takes a lock, which another thread could be holding in the child's copy of memory.
    global _was_jax_started
    bridge = sys.modules.get("jax._src.xla_bridge")
    _was_jax_started = bridge is not None and bridge.backends_are_initialized()


def _record_fork() -> None:
    global _is_unusable_child
    _is_unusable_child = _was_jax_started


def register_fork_handlers() -> None:
    """Start recording forks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_record_jax_state, after_in_child=_record_fork)


def check_not_forked() -> None:
    """Raise RuntimeError if JAX would deadlock or abort in this process."""
    if _is_unusable_child:
        raise RuntimeError(
            "jaxreg cannot run in a process that was forked after JAX started, because JAX's "
            "threads do not survive a fork. Use the 'spawn' or 'forkserver' start method, as "
            "in multiprocessing.get_context('spawn')."
        )
