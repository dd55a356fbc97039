"""Child processes that run one of our modules on one core."""

import os
import subprocess
import sys
from typing import Any

_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)


def start_module(module: str, *arguments: object, **options: Any) -> subprocess.Popen:
    """A plain subprocess: multiprocessing would import the caller's main module, and a fork would copy its threads."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,  # Ctrl-C is for the parent, which would take the child's death for a crash.
        **options,
    )
