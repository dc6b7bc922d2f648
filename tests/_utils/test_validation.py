import subprocess
import sys

import numpy as np
import pytest

from bisim_gym._utils import validation

MEMORY_LIMIT_SCRIPT = """
import mmap, resource
from bisim_gym._utils.validation import require_memory
resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9, 8 * 10**9))
require_memory("Before", 2e9, "")
with mmap.mmap(-1, 6 * 10**9, prot=0):
    require_memory("After", 2e9, "")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux reports the mapped memory.")
def test_require_memory_subtracts_mapped_memory_from_the_address_space_limit():
    command = [sys.executable, "-c", MEMORY_LIMIT_SCRIPT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert "MemoryError: After would need 2.0 GB" in result.stderr


def test_complex_array_is_rejected():
    with pytest.raises(ValueError, match=r"rewards must be.*complex"):
        validation.validate_float_array("rewards", np.array([1 + 2j]))


def test_size_beyond_the_float_range_is_a_memory_error():
    with pytest.raises(MemoryError, match="This model would need over"):
        validation.require_memory("This model", 10**400, "")
