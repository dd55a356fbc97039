"""PDQ and DINOv2 on the same trial. Each gets the widest threshold that its wrong verdicts here allow."""

import hashlib
import importlib.util
import os
import subprocess
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import orjson

from mediastorm.bench.peer_env import peer_python
from mediastorm.duplicates.bench.trial import CopyTrial, Pair
from mediastorm.errors import InputError, MediastormError
from mediastorm.features.extractors import choose_extractor
from mediastorm.progress import Report
from mediastorm.settings import user_cache

_PDQ, _DINO = ("pdqhash==0.2.8", "numpy", "pillow"), "facebook/dinov2-small"


class CopyPeer:
    def __init__(self, name: str, rows: np.ndarray, trial: CopyTrial, most_wrong: float) -> None:
        """`rows` has unit vectors for some orientations of each file of the collection, and then of each copy."""
        self.name, self._rows, self._trial = name, rows, trial
        among = self._similar(trial.reported)[:, : trial.photos]
        self._ranked = [
            (trial.reported[row], int(photo))
            for row, photo in zip(*np.unravel_index(np.argsort(-among, axis=None)[:5000], among.shape), strict=True)
        ]
        first_wrong: dict[int, float] = {}
        for pair in trial.wrong(self._ranked):
            first_wrong.setdefault(pair[0], among[trial.reported.index(pair[0]), pair[1]])
        self._threshold = [*first_wrong.values()][int(most_wrong * len(trial.reported))]

    def nearest_wrong(self) -> list[Pair]:
        return self._trial.wrong(self._ranked)[:20]

    def found(self) -> dict[str, float]:
        shares, start = {}, len(self._trial.files)
        for edit, copies in self._trial.copies.items():
            rows, start = self._rows[start : start + len(copies)], start + len(copies)
            shares[edit] = float(
                (np.einsum("nod,nd->no", rows, self._rows[[*copies], 0]).max(axis=1) > self._threshold).mean()
            )
        return shares

    def wrong_on(self, template: range) -> float:
        return float((self._similar([*template])[:, template].max(axis=1) > self._threshold).mean())

    def _similar(self, files: list[int]) -> np.ndarray:
        """To each file of the collection, in the best orientation."""
        stored = self._rows[: len(self._trial.files), 0]
        similar = np.max([turned @ stored.T for turned in self._rows[files].swapaxes(0, 1)], axis=0)
        similar[np.arange(len(files)), files] = -1
        return similar


def peers(trial: CopyTrial, most_wrong: float, scratch: Path, report: Report) -> Iterator[CopyPeer]:
    files = [*trial.files, *(file for copies in trial.copies.values() for file in copies.values())]
    bits = _cached("pdq", files, partial(_pdq, files, scratch, report))
    yield CopyPeer("PDQ", np.where(bits, np.float32(1 / 16), np.float32(-1 / 16)), trial, most_wrong)
    if importlib.util.find_spec("transformers"):
        yield CopyPeer("DINOv2", _cached("dinov2", files, partial(_dino, files, report)), trial, most_wrong)
    else:
        report("DINOv2 is left out; it needs mediastorm[transformers]")


def _cached(name: str, files: list[Path], make: Callable[[Path], None]) -> np.ndarray:
    """They take minutes, so they are kept in the user's cache."""
    digest = hashlib.sha256(repr([zlib.crc32(file.read_bytes()) for file in files]).encode()).hexdigest()
    if not (out := user_cache() / "bench" / f"{name}-{digest[:16]}.npy").exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        make(draft := out.with_name(f"draft-{os.getpid()}.npy"))
        draft.replace(out)
    return np.load(out)


def _pdq(files: list[Path], scratch: Path, report: Report, out: Path) -> None:
    python, listing = peer_python(_PDQ, report), scratch / "files.json"
    report("Hashing with PDQ")
    listing.write_bytes(orjson.dumps(list(map(str, files))))
    command = [python, "-I", Path(__file__).with_name("hash_peers.py"), listing, out]
    if (done := subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)).returncode:
        raise MediastormError(f"PDQ failed: {done.stderr[-600:]}")


def _dino(files: list[Path], report: Report, out: Path) -> None:
    report(f"Running {_DINO} on {len(files):,} pictures")
    extractor, rows = choose_extractor(_DINO), []
    for start in range(0, len(files), 16):
        for found in extractor.extract_all(files[start : start + 16], False):
            if isinstance(found, InputError):
                raise found
            rows.append(found.vectors)
    np.save(out, np.array(rows))
