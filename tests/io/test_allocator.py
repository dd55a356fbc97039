import subprocess
import sys

FAULTS = """
import resource, sys
import numpy as np
from mediastorm.io.allocator import keep_freed_memory

if sys.argv[1] == "keep":
    keep_freed_memory()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    pyramid = [np.ones(2**21, np.uint8) for _ in range(40)]
    del pyramid
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def test_memory_that_was_freed_is_used_again_without_page_faults():
    plain, kept = (int(subprocess.check_output([sys.executable, "-c", FAULTS, mode])) for mode in ("plain", "keep"))
    assert kept < plain / 10
