"""Scenes and clips made on the spot, from photos that scikit-image ships."""

import functools

import cv2
import numpy as np
import skimage.data
from PIL import Image

import mediastorm
from mediastorm.recognize.bench.scenes import paste

SIZE = 400, 300


@functools.cache
def photo(name):
    picture = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
    picture.thumbnail((300, 300))
    return np.asarray(picture)


def save_photos(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        Image.fromarray(photo(name)).save(folder / f"{name}.png")
    return [folder / f"{name}.png" for name in names]


def make_galleries(folder):
    """Backups of the galleries `few` and `more`, which also has the cat. Both are also in the home `folder`/home."""
    photos = save_photos(folder / "photos", "astronaut", "coffee", "camera", "chelsea")
    backups = {name: folder / f"{name}.backup" for name in ("few", "more")}
    with mediastorm.open(folder / "home") as home:
        home.create("more", features="sift").add(photos)
        home.collection("more").backup(backups["more"])
        home.restore("few", backups["more"]).delete([str(photos[-1])])
        home.collection("few").backup(backups["few"])
    return backups


def backdrop(size=SIZE):
    return cv2.resize(photo("brick")[:90, :120], size)


def scene(name, seed=0, cover=None):
    """The frame, the photo's outline in it, and its longer side."""
    return paste(backdrop(), photo(name), np.random.default_rng(seed), cover and photo(cover))


def moving(*moves, fps=10, patch="coffee", start=(60, 50)):
    """Frames of a patch that makes each move: (seconds, pixels right, pixels down)."""
    place, frames, thing = np.array(start, float), [], cv2.resize(photo(patch), (70, 70))
    for seconds, *shift in moves:
        for _ in range(count := round(seconds * fps)):
            place += np.array(shift) / count
            frames.append(backdrop((320, 240)))
            left, top = place.round().astype(int)
            frames[-1][top : top + 70, left : left + 70] = thing
    return frames


def write_video(path, frames, fps=10):
    codec = cv2.VideoWriter.fourcc(*("MJPG" if path.suffix == ".avi" else "mp4v"))
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, fps, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    writer.release()
    return path
