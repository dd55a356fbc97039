"""`demo recognize`: find two posters that tumble through a video."""

import collections
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from mediastorm.api.demos.material import DemoResult, command, draw_rows, made_once, photo
from mediastorm.api.home import Home
from mediastorm.errors import UsageError
from mediastorm.io.video import Video
from mediastorm.progress import Progress
from mediastorm.recognize.api import VideoRun, choose

NAME = "demo-posters"

_POSTERS = ("astronaut", "motorcycle_left", "chelsea")
_FRAMES, _SIZE = 30, (640, 400)


def run(home: Home, progress: Progress) -> DemoResult:
    folder = made_once(home.settings.home / "demo" / "recognize", _make)
    posters, video, marked = folder / "posters", folder / "hall.mp4", folder / "marked.mp4"
    gallery = home.collection(NAME) if NAME in home.list() else home.create(NAME, features="sift")
    if (gallery.spec.features or {}).get("name") != "sift":
        raise UsageError(f"this home has a collection of its own named {NAME}; give the demo another --home")
    gallery.add(posters, progress=progress)
    events = VideoRun(home.settings, choose(home.settings, NAME), [video], output=marked, progress=progress)
    counts = collections.Counter(Path(event["object"]).name for event in events)
    found = ", and ".join(f"{name} in {count} frames" for name, count in sorted(counts.items())) or "nothing"
    with Video(marked) as film:
        step = max((film.frames or 1) // 3, 1)
        stills = [shot.rgb for shot in film if shot.number % step == step // 2][:3]
    return DemoResult(
        f"Found {found}, of {events.summary()['processed']}. {marked} shows them.",
        draw_rows(folder / "result.png", {f"Three frames of {marked.name}": np.hstack(stills)}),
        [command("add", NAME, posters), command("recognize", video, "--gallery", NAME, "--output", marked)],
    )


def _make(folder: Path) -> None:
    (folder / "posters").mkdir()
    for name in _POSTERS:
        photo(name).save(folder / "posters" / f"{name}.jpg")
    wall, shown = photo("rocket").resize(_SIZE), [photo(name).convert("RGBA") for name in _POSTERS[:2]]
    writer = cv2.VideoWriter(str(folder / "hall.mp4"), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), 10, _SIZE)
    for number in range(_FRAMES):
        frame = wall.copy()
        for poster, (left, degrees) in zip(
            shown, ((20 + number, 4 * number), (350 - number, -2 * number)), strict=True
        ):
            poster.thumbnail((230, 230))
            turned = poster.rotate(degrees, Image.Resampling.BICUBIC, expand=True)
            frame.paste(turned, (left, (_SIZE[1] - turned.height) // 2), turned)
        writer.write(np.asarray(frame)[..., ::-1].copy())
    writer.release()
