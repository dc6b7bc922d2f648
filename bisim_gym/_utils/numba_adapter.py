"""The only module that uses Numba's private APIs. Each use has a contract test."""

import contextlib
import functools
import inspect
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, is_jitted
from numpy.typing import NDArray

# Options of `numba.njit`.
NO_REFERENCE_COUNTING = {"_nrt": False}
NO_PYTHON_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


class _BestEffortCache(FunctionCache):  # type: ignore[misc]
    """A kernel cache in which an I/O error, such as a full disk, is a cache miss.

    Numba checks only the kernel's own file for changes. This also checks those of the compiled
    helpers that its module imports.
    """

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        helpers = filter(is_jitted, function.__globals__.values())
        paths = sorted({inspect.getfile(helper.py_func) for helper in helpers})
        self._cache_file._source_stamp = self._cache_file._source_stamp, *map(_hash_file, paths)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except OSError:
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            super().save_overload(signature, result)
        except OSError:
            # Numba writes the index first, so it could now refer to an outdated data file.
            with contextlib.suppress(OSError):
                self.flush()


@functools.cache
def _hash_file(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())


def enable_disk_cache(dispatcher: Any) -> None:
    """Cache the machine code of `dispatcher` on disk, if any cache directory is writable."""
    if is_jitted(dispatcher):  # NUMBA_DISABLE_JIT=1 leaves a Python function.
        with contextlib.suppress(RuntimeError):
            dispatcher._cache = _BestEffortCache(dispatcher.py_func)


def _define_prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Return the signature and the code generator of `prefetch`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic(
            "llvm.prefetch", [cgutils.voidptr_t], function_type
        )
        # A read, with maximal temporal locality, into the data cache.
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])

    return numba.void(array, numba.int64), generate_code


# In a kernel, `prefetch(array, index)` starts to load an element. `index` may be out of bounds.
prefetch: Callable[[NDArray[Any], Any], None] = (
    (lambda array, index: None) if numba.config.DISABLE_JIT else intrinsic(_define_prefetch)
)
