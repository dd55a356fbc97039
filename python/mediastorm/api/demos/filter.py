"""`demo filter`: keep scenes but not the cat, with a second stage that is too slow for the stream."""

import collections
import random
from pathlib import Path

import numpy as np
from PIL import Image

from mediastorm.api.demos.material import DemoResult, command, draw_rows, made_once, photo
from mediastorm.api.filter import Run
from mediastorm.api.home import Home
from mediastorm.filter.api import train
from mediastorm.progress import Progress

NAME = "demo-filter"

_KINDS = {
    **dict.fromkeys(("astronaut", "chelsea", "coffee", "motorcycle_left"), "scene"),
    **dict.fromkeys(("brick", "grass", "ihc", "hubble_deep_field"), "texture"),
}
_STAGES = """[stages.scene]
column = "kind"
keep = ["scene"]

[stages.not-cat]
column = "subject"
drop = ["chelsea"]
capacity = 20    # photos a second
"""
_SIDE, _SHOWN, _RATE = 96, 12, 100


def run(home: Home, progress: Progress) -> DemoResult:
    folder = made_once(home.settings.home / "demo" / "filter", _make)
    labels, stages, inbox = folder / "labels.csv", folder / "stages.toml", folder / "inbox"
    train(home.settings, NAME, labels, stages, progress)
    progress("Filtering", None)
    ids = collections.defaultdict(list)
    for decision in Run(home.settings, NAME, inbox, _RATE):
        ids[decision["outcome"]].append(decision["id"])
    titles = {"accepted": "accepted", "shed": "shed, to be judged when there is time", "rejected": "rejected"}
    rows = {f"{len(ids[outcome])} {title}": _strip(ids[outcome]) for outcome, title in titles.items()}
    return DemoResult(
        f"Filtered a folder of photos at {_RATE} a second: {'; '.join(rows)}.",
        draw_rows(folder / "result.png", rows),
        [
            command("filter", "train", NAME, labels, "--stages", stages),
            command("filter", "run", NAME, inbox, "--rate", _RATE),
        ],
    )


def _make(folder: Path) -> None:
    chance, photos, lines = random.Random(0), {name: photo(name) for name in _KINDS}, ["file,kind,subject"]
    for part in ("examples", "inbox"):
        (folder / part).mkdir()
        for number, name in enumerate(chance.choices(list(_KINDS), k=480)):
            side = chance.randint(120, 280)
            left, top = (chance.randint(0, length - side) for length in photos[name].size)
            crop = photos[name].resize((_SIDE, _SIDE), box=(left, top, left + side, top + side))
            crop.save(folder / part / f"{number:03}.jpg")
            lines += [f"{part}/{number:03}.jpg,{_KINDS[name]},{name}"] * (part == "examples")
    (folder / "labels.csv").write_text("\n".join([*lines, ""]))
    (folder / "stages.toml").write_text(_STAGES)


def _strip(paths: list[str]) -> np.ndarray:
    strip = Image.new("RGB", (_SHOWN * (_SIDE + 4), _SIDE), "white")
    for place, path in enumerate(paths[-_SHOWN:]):
        strip.paste(Image.open(path).resize((_SIDE, _SIDE)), (place * (_SIDE + 4), 0))
    return np.asarray(strip)
