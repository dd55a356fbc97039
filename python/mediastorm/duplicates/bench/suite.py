"""`bench duplicates`: how many edited copies get their original in the verdict, and how many pictures a wrong one."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

import mediastorm
from mediastorm.api.collection import Collection
from mediastorm.api.home import Home
from mediastorm.bench.datasets import photo_folder
from mediastorm.bench.figures import Figure
from mediastorm.bench.turns import in_turns
from mediastorm.duplicates.bench.edits import PLAIN_EDITS, edited
from mediastorm.duplicates.bench.peers import peers
from mediastorm.duplicates.bench.templates import SMALL_SLOT
from mediastorm.duplicates.bench.trial import CopyTrial, Pair, objects_folder, photos_in
from mediastorm.io.images.contact_sheet import Shown, write_contact_sheet
from mediastorm.io.images.folders import photo_id
from mediastorm.progress import Report

_MOST_WRONG, _MOST_WRONG_ON_A_TEMPLATE = 0.001, 0.02
_TIMED, _REVERSED = 100, 20


def measure(data: Path, queries: int, with_peers: bool, page: Path | None, report: Report) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="mediastorm-") as scratch, mediastorm.open(Path(scratch, "home")) as home:
        report("Making copies and templates")
        trial, collection = CopyTrial(objects_folder(data), queries, Path(scratch)), home.collection("photos")
        report(f"Indexing {len(trial.files):,} pictures")
        collection.add(trial.files, engine="process")
        ids = [photo_id(path) for path in trial.files]
        yield Figure("stored bytes of a picture", collection.info()["stored_bytes"] / len(ids), at_most=20_000)
        yield from _cost(home, collection, trial, report)
        found = {}
        for edit, copies in trial.copies.items():
            report(f"Verifying: {edit}")
            found[edit] = _share_naming(collection, copies.values(), [ids[at] for at in copies])
        yield from _found_figures("mediastorm", found, True)
        report("Verifying the unedited photos, and the templates")
        pairs = _pairs(collection, ids, trial.reported)
        yield Figure("mediastorm: unedited photos with a real copy named", len({p for p, _ in trial.real & {*pairs}}))
        yield Figure("mediastorm: unedited photos with a wrong verdict", trial.wrong_share(pairs), at_most=_MOST_WRONG)
        doubted = {"mediastorm": trial.wrong(pairs)}
        for kind, own in trial.templates.items():
            wrong = {one for one, other in _pairs(collection, ids, own) if other in own}
            target = None if kind == SMALL_SLOT else _MOST_WRONG_ON_A_TEMPLATE
            yield Figure(f"mediastorm: wrong, {kind}", len(wrong) / len(own), at_most=target)
            copies_of = [edited(Image.open(trial.files[at]), "half size") for at in own[::4]]
            yield Figure(
                f"mediastorm: found, {kind} at half size",
                _share_naming(collection, copies_of, [ids[at] for at in own[::4]]),
            )
        for peer in (
            peers(trial, max(_MOST_WRONG, trial.wrong_share(pairs)), Path(scratch), report) if with_peers else ()
        ):
            doubted[peer.name] = peer.nearest_wrong()
            yield from _found_figures(peer.name, peer.found(), False)
            yield from (
                Figure(f"{peer.name}: wrong, {kind}", peer.wrong_on(own)) for kind, own in trial.templates.items()
            )
        yield from _from_the_original(collection, trial, ids)
        yield from _other_shots(home, photo_folder(data) / "grocery")
        if page:
            small = collection.thumbnails(ids)
            rows = [
                (Shown(trial.names[one], small[one], label=name), [Shown(trial.names[other], small[other])])
                for name, wrong in doubted.items()
                for one, other in wrong
            ]
            write_contact_sheet(page, "Pairs that count as wrong", rows)


def _cost(home: Home, collection: Collection, trial: CopyTrial, report: Report) -> Iterator[Figure]:
    """Of the same uploads among a tenth of the pictures and among all, from the file to the verdict."""
    (tenth := home.collection("tenth")).add(trial.files[::10], engine="process")
    uploads = [file.read_bytes() for copies in trial.copies.values() for at, file in copies.items() if at % 10 == 0]
    uploads = uploads[:: 1 + len(uploads) // _TIMED]

    def milliseconds(among: Collection) -> float:
        start = time.process_time()
        among.duplicates(uploads)
        return 1000 * (time.process_time() - start) / len(uploads)

    with threadpool_limits(1):
        costs = in_turns({"a tenth": lambda: milliseconds(tenth), "all": lambda: milliseconds(collection)}, 1, report)
    yield Figure(
        f"an edited upload's verdict among {len(trial.files):,}, processor time", costs["all"], "ms", at_most=100
    )
    yield Figure("that / the same among a tenth", costs["all"] / costs["a tenth"], at_most=1.5)


def _from_the_original(collection: Collection, trial: CopyTrial, ids: list[str]) -> Iterator[Figure]:
    """As when a photo is blocked after its copies were uploaded."""
    hard = [
        pair for edit, own in trial.copies.items() if edit not in PLAIN_EDITS for pair in [*own.items()][:_REVERSED]
    ]
    collection.add([file for _, file in hard], engine="process")
    share = _share_naming(collection, [ids[at] for at, _ in hard], [photo_id(file) for _, file in hard])
    yield Figure("mediastorm: found from the original's side, mean of the hard edits", share)


def _other_shots(home: Home, folder: Path) -> Iterator[Figure]:
    if folder.is_dir():
        (shots := home.collection("shots")).add(files := photos_in(folder)[-600:], engine="process")
        named = np.mean([bool(one.duplicates) for one in shots.duplicates([photo_id(file) for file in files[::2]])])
        yield Figure("mediastorm: photos that name another shot of the same shelf or carton", float(named))


def _share_naming(collection: Collection, images: Iterable[object], originals: list[str]) -> float:
    verified = zip(originals, collection.duplicates(images), strict=True)
    return float(np.mean([id in {copy.id for copy in verdict.duplicates} for id, verdict in verified]))


def _pairs(collection: Collection, ids: list[str], asked: Iterable[int]) -> list[Pair]:
    numbers, verdicts = {id: number for number, id in enumerate(ids)}, collection.duplicates([ids[at] for at in asked])
    return [(numbers[one.id or ""], numbers[copy.id]) for one in verdicts for copy in one.duplicates]


def _found_figures(name: str, found: dict[str, float], has_targets: bool) -> Iterator[Figure]:
    for edit, share in found.items():
        yield Figure(f"{name}: found, {edit}", share, at_least=0.85 if has_targets else None)
    for kind, is_plain, target in (("plain", True, 0.98), ("hard", False, 0.95)):
        mean = float(np.mean([share for edit, share in found.items() if (edit in PLAIN_EDITS) == is_plain]))
        yield Figure(f"{name}: found, mean of the {kind} edits", mean, at_least=target if has_targets else None)
