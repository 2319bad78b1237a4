"""Keep threads from contending for the interpreter lock between short NumPy operations.

NumPy releases the lock in every operation. If another thread is waiting, each release is a context
switch that costs more than the operation, and two threads take twice as long as one would for both
jobs. So one thread at a time runs such code, and it admits another only during a long operation.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# An operation with fewer multiplications ends before another thread has woken up.
MIN_CONCURRENT_OPERATIONS = 2e6

_lock = threading.Lock()


class _ThreadState(threading.local):
    holds_lock = False


_state = _ThreadState()


@contextmanager
def serialize_threads() -> Iterator[None]:
    """Exclude other threads from such a context, except during `call_concurrently`."""
    if _state.holds_lock:
        yield
        return
    _lock.acquire()
    _state.holds_lock = True
    try:
        yield
    finally:
        if _state.holds_lock:  # an interrupt may have come while waiting for the lock
            _state.holds_lock = False
            _lock.release()


def call_concurrently[Result](operation_count: float, function: Callable[[], Result]) -> Result:
    """Call `function`, and let another thread run meanwhile if its `operation_count` is large."""
    if operation_count < MIN_CONCURRENT_OPERATIONS or not _state.holds_lock:
        return function()
    _state.holds_lock = False
    _lock.release()
    result = function()
    _lock.acquire()
    _state.holds_lock = True
    return result
