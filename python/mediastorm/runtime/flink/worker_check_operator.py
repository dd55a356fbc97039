"""The operator that checks a TaskManager's Python. It imports little, so that it can say what is missing."""

import os
import socket
import sys
from collections.abc import Iterator

from pyflink.datastream import ProcessFunction, RuntimeContext

from mediastorm.errors import UsageError
from mediastorm.runtime.requirements import install_command, unmet


class CheckPython(ProcessFunction):
    """Fails if this Python could not run the submitter's jobs. `shared_folder` must be visible, if one is given."""

    def __init__(self, version: tuple[int, int], wanted: list[str], shared_folder: str) -> None:
        self._version, self._wanted, self._shared_folder = version, wanted, shared_folder

    def open(self, context: RuntimeContext) -> None:
        python = f"{sys.executable} on {socket.gethostname()}"
        if sys.version_info[:2] != self._version:
            there, here = (".".join(map(str, version)) for version in (sys.version_info[:2], self._version))
            raise UsageError(
                f"{python} is Python {there} and this is {here}, but a job's functions travel as bytecode; "
                f"set `python` in mediastorm.toml to a Python {here}, or submit from a Python {there}"
            )
        if missing := unmet(self._wanted):
            raise UsageError(f"{python} lacks libraries; on every TaskManager, run `{install_command(missing)}`")
        if self._shared_folder and not os.path.isdir(self._shared_folder):
            raise UsageError(
                f"{socket.gethostname()} cannot see {self._shared_folder}, where checkpoints would go; "
                "set `checkpoints` in mediastorm.toml to storage that all of Flink's machines share"
            )

    def process_element(self, value: int, ctx: ProcessFunction.Context) -> Iterator[int]:
        yield value
