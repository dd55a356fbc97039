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
HOLES = """
import sys, psutil
from mediastorm.io.allocator import HeapTrimmer

trimmer, kept, before = HeapTrimmer(), [], psutil.Process().memory_info().rss
batch = [b"x" * size for _ in range(3000) for size in (100_000, 1000)]
kept, batch = batch[1::2], None
if sys.argv[1] == "trim":
    trimmer.trim_if_grown()
print((psutil.Process().memory_info().rss - before) >> 20)
"""


def test_the_holes_between_survivors_of_a_batch_are_given_back():
    plain, trimmed = (int(subprocess.check_output([sys.executable, "-c", HOLES, mode])) for mode in ("plain", "trim"))
    assert trimmed < 50 < 256 < plain


def test_memory_that_was_freed_is_used_again_without_page_faults():
    plain, kept = (int(subprocess.check_output([sys.executable, "-c", FAULTS, mode])) for mode in ("plain", "keep"))
    assert kept < plain / 10
