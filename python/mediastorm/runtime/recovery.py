"""What outlives a JobManager: which jobs should run, and their checkpoints. Importing this loads no PyFlink."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from mediastorm.io.objects import Objects
from mediastorm.runtime.naming import local_path, state_folder
from mediastorm.settings import Settings
from mediastorm.stack.layout import write_file


@dataclass(frozen=True)
class JobRecord:
    running: bool = False  # started, and not stopped by the user since
    id: str | None = None
    parallelism: int | None = None
    savepoint: str | None = None  # of the last `stop`. A URI that is not a local folder cannot be searched for it
    identity: str | None = None  # of the savepoint
    fixed: bool = False  # the user chose its parallelism

    @property
    def follows_load(self) -> bool:
        return self.running and bool(self.parallelism) and not self.fixed


@dataclass(frozen=True)
class Recovery:
    settings: Settings
    job: str
    name: str

    @classmethod
    def recorded(cls, settings: Settings) -> list["Recovery"]:
        return [cls(settings, path.stem, path.parent.name) for path in sorted(settings.home.glob("jobs/*/*.json"))]

    def read(self) -> JobRecord:
        try:
            return JobRecord(**json.loads(self._path.read_text()))
        except (FileNotFoundError, ValueError, TypeError):
            return JobRecord()

    def write(self, record: JobRecord) -> None:
        write_file(self._path, json.dumps(dataclasses.asdict(record)))

    def folder(self, identity: str) -> str:
        """Each identity has its own, because saved offsets mean nothing under another."""
        return f"{self._root}/{hashlib.sha256(identity.encode()).hexdigest()[:16]}"

    def restore_points(self, identity: str) -> list[str]:
        """The completed checkpoints and savepoints of this identity, newest first."""
        record = self.read()
        noted = [record.savepoint] if record.savepoint and record.identity == identity else []
        files = {local_path(uri) / "_metadata" for uri in noted if _is_local(uri)}
        if _is_local(self._root):
            files.update(local_path(self.folder(identity)).rglob("_metadata"))
        if (objects := Objects(self.settings)).allows(self._root):
            found = (one for one in objects.under(self.folder(identity) + "/") if one.url.endswith("/_metadata"))
            return [one.url.removesuffix("/_metadata") for one in sorted(found, key=lambda one: -one.modified)]
        written = {}
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                written[f"file://{file.parent}"] = file.stat().st_mtime_ns
        return [uri for uri in noted if not _is_local(uri)] + sorted(written, key=written.__getitem__, reverse=True)

    def prune(self, *kept: str) -> None:
        """Delete the job's saved state, apart from these folders. Flink deletes only what a running job replaces."""
        if _is_local(self._root):
            _prune(local_path(self._root), [local_path(uri) for uri in kept])
        elif (objects := Objects(self.settings)).allows(self._root):
            for one in objects.under(self._root + "/"):
                if not one.url.startswith(tuple(uri.rstrip("/") + "/" for uri in kept)):
                    objects.delete(one.url)

    @property
    def _path(self) -> Path:
        return self.settings.home / "jobs" / self.name / f"{self.job}.json"

    @property
    def _root(self) -> str:
        return f"{state_folder(self.settings, self.name)}/{self.job}"


def _is_local(uri: str) -> bool:
    return uri.startswith("file:")


def _prune(folder: Path, kept: list[Path]) -> None:
    if not any(path.is_relative_to(folder) for path in kept):
        shutil.rmtree(folder, ignore_errors=True)
    elif folder not in kept:
        for child in folder.glob("*"):
            _prune(child, kept)
