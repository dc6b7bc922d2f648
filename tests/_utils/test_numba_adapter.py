"""Contract tests: the behavior that this package needs from Numba's private APIs."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from bisim_gym._utils.numba_adapter import NO_PYTHON_WRAPPERS, NO_REFERENCE_COUNTING, prefetch


def get_llvm_ir(dispatcher):
    return dispatcher.inspect_llvm(dispatcher.signatures[0])


def test_no_reference_counting_removes_increments():
    def sum_alternately(first, second):
        total = 0.0
        for _ in range(3):
            first, second = second, first
            total += first[0]
        return total

    counting, borrowing = (
        numba.njit(sum_alternately),
        numba.njit(**NO_REFERENCE_COUNTING)(sum_alternately),
    )
    assert counting(np.ones(1), np.zeros(1)) == borrowing(np.ones(1), np.zeros(1)) == 1
    assert "NRT_" in get_llvm_ir(counting)
    assert "NRT_" not in get_llvm_ir(borrowing)


def test_no_python_wrappers_leaves_a_function_that_kernels_can_call():
    helper = numba.njit(**NO_PYTHON_WRAPPERS)(lambda x: x + 1)
    kernel = numba.njit(lambda x: 2 * helper(x))
    assert kernel(3) == 8
    for wrapper in ("cpython", "cfunc"):
        assert wrapper in get_llvm_ir(kernel)
        assert wrapper not in get_llvm_ir(helper)


@pytest.mark.parametrize("index", [0, -1, 2**50])
def test_prefetch_emits_the_instruction_and_accepts_any_index(index):
    @numba.njit
    def read_first(array, index):
        prefetch(array, index)
        return array[0]

    assert read_first(np.array([7.0]), index) == 7
    assert "llvm.prefetch" in get_llvm_ir(read_first)


@pytest.fixture
def run_kernel(tmp_path):
    """Runs a kernel that returns a constant in a new process. Returns (result, cache hits)."""
    path = tmp_path / "kernel.py"

    def run(constant, setup="", imports=""):
        source = (
            "from bisim_gym._utils.compilation import compile_kernel\n"
            f"{imports}\n@compile_kernel\ndef get_constant(): return {constant}\n"
        )
        if not path.exists() or path.read_text() != source:
            path.write_text(source)
        code = f"from kernel import get_constant as f\n{setup}\nprint(f(), len(f.stats.cache_hits))"
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", code]
        return tuple(
            map(int, subprocess.check_output(command, cwd=tmp_path, env=environment).split())
        )

    return run


def test_failed_cache_write_neither_raises_nor_revives_outdated_code(run_kernel):
    assert run_kernel(1) == (1, 0)
    # The limit admits the cache's index file, but not its data file.
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    assert run_kernel(22, limit_file_size) == (22, 0)
    assert run_kernel(22) == (22, 0)
    assert run_kernel(22) == (22, 1)


def test_inaccessible_cache_is_a_miss(run_kernel):
    replace_directory_by_file = "import os; p = f.stats.cache_path; os.rmdir(p); open(p, 'w')"
    assert run_kernel(1, replace_directory_by_file) == (1, 0)


def test_change_of_an_imported_helper_invalidates_the_cache(run_kernel, tmp_path):
    for constant, cache_hits in ((1, 0), (1, 1), (2, 0)):
        source = f"import numba\n@numba.njit\ndef get_value(): return {constant}\n"
        (tmp_path / "helper.py").write_text(source)
        result = run_kernel("get_value()", imports="from helper import get_value")
        assert result == (constant, cache_hits)
