"""Python environments for the benchmarks' peers, some of which need other versions of Arrow and NumPy than Flink."""

import hashlib
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from mediastorm.errors import MediastormError
from mediastorm.progress import Report
from mediastorm.settings import user_cache


def peer_python(requirements: Sequence[str], report: Report) -> Path:
    """The interpreter of an environment with these packages. It is made once, and kept in the user's cache."""
    name = hashlib.sha256(" ".join([sys.version, *requirements]).encode()).hexdigest()[:12]
    folder = user_cache() / "bench" / f"peers-{name}"
    python, installed = folder / "bin" / "python", folder / "installed"
    if not installed.exists():
        report(f"Installing {', '.join(requirements)} in {folder}")
        for step in (
            [sys.executable, "-m", "venv", "--clear", folder],
            [python, "-m", "pip", "install", *requirements],
        ):
            done = subprocess.run(list(map(str, step)), capture_output=True, text=True, check=False)
            if done.returncode:
                raise MediastormError(f"the peers could not be installed: {done.stderr.strip()[-600:]}")
        installed.touch()
    return python
