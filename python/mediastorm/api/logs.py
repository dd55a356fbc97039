"""The services' logs: files of the home for the local stack, and Flink's REST API for another cluster."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mediastorm.errors import UsageError
from mediastorm.io.kafka.security import without_secrets
from mediastorm.runtime.rest import Flink
from mediastorm.settings import Settings
from mediastorm.stack.local import LocalStack

_BYTES_A_LINE = 2000  # how far back to look for each line that is wanted
_SERVICES = ("kafka", "hbase", "thrift", "jobmanager", "taskmanager")
_SUBMIT = "submit"


class _ServiceLog:
    def __init__(self, source: str, size: Callable[[], int], read: Callable[[int], bytes]) -> None:
        self.source, self._size, self._read = source, size, read
        self._position = 0

    def tail(self, count: int) -> list[str]:
        start = self._position = max(self._size() - max(count, 32) * _BYTES_A_LINE, 0)
        lines = self.new_lines()[1 if start else 0 :]  # the first may be cut
        return lines[max(len(lines) - count, 0) :]

    def new_lines(self) -> list[str]:
        if (size := self._size()) < self._position:  # it was rotated
            self._position = 0
        data = self._read(self._position) if size > self._position else b""
        whole = data[: data.rfind(b"\n") + 1]
        self._position += len(whole)
        return whole.decode(errors="replace").split("\n")[:-1]


def read_logs(settings: Settings, sources: Sequence[str], count: int, follow: bool) -> Iterator[tuple[str, str]]:
    """(source, line): the last `count` of each source, or of every one, and with `follow` all that come after."""
    known = _logs(settings)
    for source in sources:
        if not any(log.source.startswith(source) for log in known) or source not in (*_SERVICES, _SUBMIT):
            there = ", ".join(dict.fromkeys(log.source.rstrip("0123456789") for log in known)) or "none yet"
            raise UsageError(f"this home has no log of {source!r}; it has {there}")
    chosen = [log for log in known if not sources or log.source.startswith(tuple(sources))]
    for log in chosen:
        yield from ((log.source, without_secrets(settings, line)) for line in log.tail(count))
    while follow and chosen:
        time.sleep(3 if _is_remote(settings) else 0.3)
        for log in chosen:
            yield from ((log.source, without_secrets(settings, line)) for line in log.new_lines())


def _is_remote(settings: Settings) -> bool:
    return not settings.embedded and not LocalStack(settings).exists


def _logs(settings: Settings) -> list[_ServiceLog]:
    files = [file for service in _SERVICES for file in sorted(settings.logs.glob(f"{service}*.log"))]
    logs = [_file_log(file.stem, file) for file in files if "-" not in file.stem]
    if _is_remote(settings):
        flink = Flink(settings.flink)
        logs = [_flink_log(flink, "jobmanager", "/jobmanager")]
        for number, id in enumerate(flink.taskmanagers(), 1):
            logs.append(_flink_log(flink, f"taskmanager{number if number > 1 else ''}", f"/taskmanagers/{id}"))
    failed = settings.logs / "last-failed-dataflow.log"
    return [*logs, _file_log(_SUBMIT, failed)] if failed.exists() else logs


def _file_log(source: str, path: Path) -> _ServiceLog:
    def size() -> int:
        try:
            return path.stat().st_size
        except FileNotFoundError:  # in the middle of a rotation
            return 0

    def read(start: int) -> bytes:
        with path.open("rb") as file:
            file.seek(start)
            return file.read()

    return _ServiceLog(source, size, read)


def _flink_log(flink: Flink, source: str, path: str) -> _ServiceLog:
    """Flink gives only the whole file, so each check of its size fetches it."""
    fetched = [b""]

    def size() -> int:
        fetched[0] = flink.log(path)
        return len(fetched[0])

    return _ServiceLog(source, size, lambda start: fetched[0][start:])
