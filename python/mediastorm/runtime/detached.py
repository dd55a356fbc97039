"""A program of ours that outlives the command that starts it, and of which only one runs."""

import contextlib
import fcntl
import subprocess
import sys
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson

from mediastorm.io.waiting import wait_until
from mediastorm.settings import Settings


def start_detached(settings: Settings, log: Path, module: str, *arguments: str) -> None:
    """Its first argument is the home. What it prints goes beside its log."""
    settings.logs.mkdir(parents=True, exist_ok=True)
    with log.with_suffix(".out").open("ab") as output:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(settings.home), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=settings.home,
            start_new_session=True,
        )
    threading.Thread(target=child.wait, daemon=True).start()  # or it would linger as a zombie


def run_alone(log: Path, program: Callable[[], None]) -> None:
    """Unless another with this log goes on running."""
    with log.with_suffix(".lock").open("w") as lock:

        def try_lock() -> bool:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            return False

        if wait_until(try_lock, 5):  # the last one may be about to end
            program()


def log_decision(log: Path, decision: dict[str, Any]) -> None:
    with log.open("ab") as file:
        file.write(orjson.dumps({"time": datetime.now(UTC), **decision}) + b"\n")
