"""`bench duplicates`: how many edited copies get their original in the verdict, and how many photos a wrong one."""

import hashlib
import itertools
import os
import random
import subprocess
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson
from PIL import Image

import mediastorm
from mediastorm.api.duplicates import verdicts
from mediastorm.bench.datasets import photo_folder
from mediastorm.bench.figures import Figure
from mediastorm.bench.peer_env import peer_python
from mediastorm.duplicates.bench.edits import EDITS, edited
from mediastorm.errors import MediastormError
from mediastorm.extract.photos import Photos
from mediastorm.io.images.contact_sheet import Shown, write_contact_sheet
from mediastorm.io.images.folders import photo_id
from mediastorm.progress import Report
from mediastorm.settings import user_cache

PEERS = ("pdqhash==0.2.8", "imagehash==4.3.2")
MOST_WRONG = 0.003

Pair = tuple[int, int]


def objects_folder(data: Path) -> Path:
    folder = photo_folder(data)
    return folder / "objects" if (folder / "objects").is_dir() else folder


def photos_in(folder: Path) -> list[Path]:
    return sorted(photo.path for photo in Photos([folder]).files)


@dataclass(frozen=True)
class _CopyTrial:
    photos: list[Path]
    names: list[str]  # relative to their folder
    reported: list[int]  # thresholds were set on the others
    originals: list[int]
    copies: dict[str, list[Path]]  # by edit, one for each original
    real: set[Pair]  # the copies that the photos hold already

    def wrong(self, pairs: Iterable[Pair]) -> list[Pair]:
        return [pair for pair in pairs if pair not in self.real]

    def wrong_share(self, pairs: Iterable[Pair]) -> float:
        return len({photo for photo, _ in self.wrong(pairs)}) / len(self.reported)


def measure(data: Path, queries: int, peers: bool, page: Path | None, report: Report) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="mediastorm-") as scratch, mediastorm.open(Path(scratch, "home")) as home:
        report("Making copies")
        trial, collection = _trial(objects_folder(data), queries, Path(scratch)), home.collection("photos")
        report(f"Indexing {len(trial.photos):,} photos")
        collection.add(trial.photos, engine="process")
        ids = [photo_id(path) for path in trial.photos]
        numbers, found = {id: number for number, id in enumerate(ids)}, {}
        for edit, files in trial.copies.items():
            report(f"Verifying: {edit}")
            verified = zip(trial.originals, verdicts(collection, files), strict=True)
            found[edit] = np.mean([ids[photo] in {copy.id for copy in one.duplicates} for photo, one in verified])
        yield from _found_figures("mediastorm", found, True)
        report(f"Verifying {len(trial.reported):,} unedited photos")
        start, unedited = time.process_time(), list(verdicts(collection, [ids[photo] for photo in trial.reported]))
        yield Figure("a verdict, processor time", 1000 * (time.process_time() - start) / len(unedited), "ms")
        pairs = [(numbers[one.id or ""], numbers[copy.id]) for one in unedited for copy in one.duplicates]
        unjudged = sum(one.status != "ok" for one in unedited) / len(unedited)
        yield Figure("mediastorm: unedited photos with a real copy named", len({p for p, _ in trial.real & {*pairs}}))
        yield Figure(
            "mediastorm: unedited photos with a wrong verdict", trial.wrong_share(pairs) + unjudged, at_most=MOST_WRONG
        )
        doubted = {"mediastorm": trial.wrong(pairs)}
        for name, bits in _peer_bits(trial, Path(scratch), report).items() if peers else ():
            yield from _peer_figures(name, bits, trial, doubted)
        if page:
            small = collection.thumbnails(ids)
            rows = [
                (Shown(trial.names[one], small[one], label=name), [Shown(trial.names[other], small[other])])
                for name, wrong in doubted.items()
                for one, other in wrong
            ]
            write_contact_sheet(page, "Pairs that count as wrong", rows)


def _trial(folder: Path, queries: int, scratch: Path) -> _CopyTrial:
    photos = photos_in(folder)
    names = [path.relative_to(folder.resolve()).as_posix() for path in photos]
    reported = [number for number, name in enumerate(names) if zlib.crc32(name.encode(errors="replace")) % 2] or [0]
    originals = random.Random(7).sample(reported, min(queries, len(reported)))
    copies = {edit: [scratch / f"{at}-{photo}.jpg" for photo in originals] for at, edit in enumerate(EDITS)}
    for edit, files in copies.items():
        for photo, file in zip(originals, files, strict=True):
            file.write_bytes(edited(Image.open(photos[photo]), edit))
    numbers = {name: at for at, name in enumerate(names)}
    lines = Path(__file__).with_name("real_copies.txt").read_text()
    groups = ([numbers[name] for name in line.split() if name in numbers] for line in lines.splitlines())
    real = {pair for group in groups for pair in itertools.permutations(group, 2)}
    return _CopyTrial(photos, names, reported, originals, copies, real)


def _found_figures(name: str, found: dict, has_targets: bool) -> Iterator[Figure]:
    each, mean = (0.85, 0.95) if has_targets else (None, None)
    for edit, share in found.items():
        yield Figure(f"{name}: found, {edit}", float(share), at_least=each)
    yield Figure(f"{name}: found, mean of the edits", float(np.mean([*found.values()])), at_least=mean)


def _peer_bits(trial: _CopyTrial, scratch: Path, report: Report) -> dict[str, np.ndarray]:
    """They take minutes, so they are kept in the user's cache."""
    files, listing = list(itertools.chain(trial.photos, *trial.copies.values())), scratch / "files.json"
    digest = hashlib.sha256(repr((PEERS, [zlib.crc32(file.read_bytes()) for file in files])).encode()).hexdigest()
    if not (out := user_cache() / "bench" / f"hashes-{digest[:16]}.npz").exists():
        python, draft = peer_python(PEERS, report), out.with_name(f"draft-{os.getpid()}.npz")
        report("Hashing with PDQ and pHash")
        listing.write_bytes(orjson.dumps(list(map(str, files))))
        command = [python, "-I", Path(__file__).with_name("hash_peers.py"), listing, draft]
        if (done := subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)).returncode:
            raise MediastormError(f"the peers failed: {done.stderr[-600:]}")
        draft.replace(out)
    return dict(np.load(out))


def _peer_figures(name: str, bits: np.ndarray, trial: _CopyTrial, doubted: dict[str, list[Pair]]) -> Iterator[Figure]:
    """A peer gets the widest threshold that keeps it within MOST_WRONG on the very photos that it is judged by."""
    signs, count = np.where(bits, np.float32(1), np.float32(-1)), len(trial.photos)

    def differing(files: np.ndarray) -> np.ndarray:
        """(files, photos): bits that differ, in the file's best orientation."""
        return (bits.shape[2] - np.max([turned @ signs[:count, 0].T for turned in files.swapaxes(0, 1)], axis=0)) / 2

    among = differing(signs[trial.reported])
    among[np.arange(len(among)), trial.reported] = np.inf

    def pairs(most: int) -> list[Pair]:
        return [(trial.reported[row], photo) for row, photo in np.argwhere(among <= most).tolist()]

    most = next((most for most in range(bits.shape[2]) if trial.wrong_share(pairs(most + 1)) > MOST_WRONG), 0)
    doubted[name] = trial.wrong(pairs(most + 1))
    by_edit = zip(trial.copies, np.split(signs[count:], len(trial.copies)), strict=True)
    own = np.arange(len(trial.originals)), trial.originals
    yield Figure(f"{name}: threshold", most, f"of {bits.shape[2]} bits")
    yield from _found_figures(name, {edit: (differing(files)[own] <= most).mean() for edit, files in by_edit}, False)
    yield Figure(f"{name}: unedited photos with a wrong verdict", trial.wrong_share(pairs(most)))
