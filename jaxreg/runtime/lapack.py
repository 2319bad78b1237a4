"""SciPy's LAPACK and BLAS routines, called without the interpreter lock.

The wrappers in `scipy.linalg.lapack` hold the lock, so folds on different threads would take turns.
`scipy.linalg.cython_lapack` exports the same routines as function pointers.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from jaxreg.runtime.workers import import_scipy_linalg

_get_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_PREFIXES = {np.dtype(np.float32): "s", np.dtype(np.float64): "d"}


@cache
def _get_routine(name: str, dtype: np.dtype) -> Callable:
    linalg = import_scipy_linalg()
    module = linalg.cython_blas if name == "trsm" else linalg.cython_lapack
    capsule = module.__pyx_capi__[_PREFIXES[dtype] + name]
    signature = _get_capsule_name(capsule)
    argument_types = [ctypes.c_void_p] * signature.count(b"*")
    return ctypes.CFUNCTYPE(None, *argument_types)(_get_capsule_pointer(capsule, signature))


def _pass_integer(value: int) -> object:
    return ctypes.byref(ctypes.c_int(value))


def _check_square(matrix: np.ndarray) -> None:
    if matrix.shape != (len(matrix),) * 2 or not matrix.flags.f_contiguous:
        raise ValueError(f"LAPACK needs a square matrix in column-major order, not {matrix.shape}.")


def _transform_triangle(name: str, options: tuple[bytes, ...], matrix: np.ndarray) -> bool:
    _check_square(matrix)
    size, status = _pass_integer(len(matrix)), ctypes.c_int()
    routine = _get_routine(name, matrix.dtype)
    routine(*options, size, matrix.ctypes.data, size, ctypes.byref(status))
    return status.value == 0


def factor_in_place(matrix: np.ndarray) -> bool:
    """Replace the lower triangle of `matrix` by its Cholesky factor, and return success."""
    return _transform_triangle("potrf", (b"L",), matrix)


def invert_in_place(lower: np.ndarray) -> bool:
    """Invert the lower triangle of `lower`, and return success."""
    return _transform_triangle("trtri", (b"L", b"N"), lower)


def solve_in_place(lower: np.ndarray, rows: np.ndarray, transpose: bool) -> None:
    """Replace each of `rows` (A, m) by the x with lower @ x = row, or lower' @ x = row."""
    _check_square(lower)
    if rows.dtype != lower.dtype or rows.shape[1] != len(lower) or not rows.flags.c_contiguous:
        raise ValueError(f"rows {rows.shape} must be row-major, and match lower {lower.shape}.")
    size, one = _pass_integer(len(lower)), np.ones(1, lower.dtype)
    options = (b"L", b"L", b"T" if transpose else b"N", b"N")
    arrays = (one.ctypes.data, lower.ctypes.data, size, rows.ctypes.data, size)
    _get_routine("trsm", lower.dtype)(*options, size, _pass_integer(len(rows)), *arrays)
