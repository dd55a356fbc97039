"""Other indexes, each built and searched by peer_script.py in a process of its own."""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from mediastorm.bench.curves import Curve, sweep
from mediastorm.bench.datasets import Dataset, Truth
from mediastorm.bench.peer_env import peer_python
from mediastorm.errors import MediastormError
from mediastorm.progress import Report

REQUIREMENTS = ("faiss-cpu==1.16.1", "lancedb==0.42.1", "qdrant-edge-py==0.9.0", "usearch==2.26.6")


class Peer:
    def __init__(self, name: str, process: subprocess.Popen, folder: Path, count: int) -> None:
        self._name, self._process, self._folder = name, process, folder
        built = self._answer()
        self.indexed_a_second: float = count / built["seconds"]
        self._curves: list[str] = built["curves"]

    def curves(self, truth: Truth) -> dict[str, Curve]:
        return {name: sweep(partial(self._search, name), truth, 10 if "HNSW" in name else 4) for name in self._curves}

    def _search(self, curve: str, effort: int) -> tuple[np.ndarray, float]:
        print(orjson.dumps([curve, effort]).decode(), file=self._process.stdin, flush=True)
        rate = self._answer()
        return np.load(self._folder / "found.npy"), rate

    def _answer(self) -> Any:
        if not (line := self._process.stdout and self._process.stdout.readline()):
            raise MediastormError(f"{self._name} failed: {(self._folder / 'errors').read_text()[-600:]}")
        return orjson.loads(line)


@contextlib.contextmanager
def peer(name: str, data: Dataset, report: Report) -> Iterator[Peer]:
    python = peer_python(REQUIREMENTS, report)
    report(f"Indexing {len(data.base):,} vectors with {name}")
    with tempfile.TemporaryDirectory(prefix="mediastorm-peer-") as scratch, Path(scratch, "errors").open("w") as errors:
        np.save(Path(scratch, "base.npy"), data.base)
        np.save(Path(scratch, "queries.npy"), data.queries)
        command = [str(python), "-I", str(Path(__file__).with_name("peer_script.py")), name, data.metric, scratch]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as process:
            try:
                yield Peer(name, process, Path(scratch), len(data.base))
            finally:
                process.kill()
