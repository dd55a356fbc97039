"""Settings for a process that does nothing but work on pictures."""

import cv2
from threadpoolctl import threadpool_limits

from mediastorm.io.allocator import keep_freed_memory


def work_on_one_core() -> None:
    """The job's workers and the loops that they are measured against all call this, so that they stay alike."""
    threadpool_limits(1)
    cv2.setNumThreads(1)
    keep_freed_memory()
