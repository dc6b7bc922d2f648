"""Kernel compilation with Numba, and parallel execution.

Kernels release the GIL and run on ordinary threads, in short chunks. Python regains control between
chunks, so Ctrl-C and progress bars work, and callers may use threads and processes of their own.
"""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray

from bisim_gym._utils.arrays import Floats, freeze_array
from bisim_gym._utils.numba_adapter import (
    NO_PYTHON_WRAPPERS,
    NO_REFERENCE_COUNTING,
    enable_disk_cache,
)
from bisim_gym._utils.numba_adapter import prefetch as prefetch

type Rows = tuple[NDArray[Any], NDArray[Any], Floats]  # CSR offsets, column indices and values.

N_THREADS: int = numba.config.NUMBA_NUM_THREADS

# Casts for kernels. An unsigned index avoids the check for negative indices.
index: Any = np.uint64
signed: Any = np.int64

if numba.config.DISABLE_JIT:  # Hash functions rely on wraparound, at which NumPy scalars warn.
    warnings.filterwarnings("ignore", "overflow encountered in scalar", module="bisim_gym")


def compile_kernel[Function: Callable[..., Any]](function: Function, **options: object) -> Function:
    """Compile `function` on first use, with further `numba.njit` options, and cache it on disk."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    enable_disk_cache(dispatcher)
    return cast(Function, dispatcher)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small helper into the kernels that call it."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def compile_borrowing_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel without reference counting. It must neither allocate nor return arrays.

    Numba's reference counts are atomic, so threads contend for them wherever an inner loop passes
    shared arrays to helpers.
    """
    return compile_kernel(function, **NO_REFERENCE_COUNTING)


def compile_borrowing_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper that LLVM inlines into borrowing kernels. Python cannot call it."""
    options = NO_REFERENCE_COUNTING | NO_PYTHON_WRAPPERS
    return cast(Function, numba.njit(forceinline=True, error_model="numpy", **options)(function))


def get_csr_arrays(matrix: Any) -> Rows:
    """Return the arrays of a CSR `matrix`, in the dtypes that kernels are compiled for."""
    starts, columns = (
        array.astype(np.int32, copy=False).view(np.uint32)
        for array in (matrix.indptr, matrix.indices)
    )
    return freeze_array(starts), freeze_array(columns), freeze_array(matrix.data.view())


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], *, interruptible: bool = False
) -> list[Result]:
    """Apply `function` to the items on all threads, and return the results in order.

    If `interruptible`, it never runs on the calling thread, which stays free to handle Ctrl-C.
    """
    if not interruptible and (len(items) < 2 or N_THREADS < 2):
        return [function(item) for item in items]
    return list(_get_thread_pool(os.getpid()).map(function, items))


def partition_range(n_items: int, cost: float, *, chunk_cost: float = 2e5) -> list[tuple[int, int]]:
    """Split range(n_items) into (start, stop) chunks: one if `cost` is low, else more with cost."""
    n_requested = 1 if cost < chunk_cost else N_THREADS * (1 + int(cost / chunk_cost / 100))
    n_chunks = max(1, min(n_items, n_requested))
    return list(pairwise(n_items * chunk // n_chunks for chunk in range(n_chunks + 1)))


@functools.cache
def _get_thread_pool(pid: int) -> ThreadPoolExecutor:
    """Return the pool of process `pid`, since threads do not survive a fork."""
    return ThreadPoolExecutor(N_THREADS, thread_name_prefix=f"bisim_gym-{pid}")


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    """Prints one notice when the first of this package's kernels is compiled."""

    is_printed = False

    def on_start(self, compilation: Any) -> None:
        is_own_kernel = compilation.data["dispatcher"].py_func.__module__.startswith("bisim_gym")
        if is_own_kernel and not self.is_printed:
            self.is_printed = True
            with contextlib.suppress(OSError):  # Standard error may be a closed pipe.
                print("bisim_gym: compiling for first use; later runs skip this.", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        """Ignore the end of a compilation."""


event.register("numba:compile", _CompilationNotice())
