"""Finding the photos in a folder as people really keep them."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mediastorm.io.images.formats import HEAD_BYTES, is_image
from mediastorm.limits import MAX_ID_BYTES
from mediastorm.records.answers import Refusal

_SYSTEM_NAMES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "__macosx", "$recycle.bin"}
_SIDECAR_SUFFIXES = {".aae", ".csv", ".dop", ".json", ".md", ".pp3", ".txt", ".xml", ".xmp", ".yaml", ".yml"}


@dataclass(frozen=True)
class PhotoFile:
    """A file to hand to the decoder, which may yet refuse it."""

    id: str
    path: Path
    size: int


@dataclass(frozen=True)
class Skipped:
    """Something that nobody meant as a photo, so that leaving it out is no error."""

    source: str
    reason: str


def photo_id(path: Path) -> str:
    """The absolute path, with links to folders resolved. Bytes that are not UTF-8 are written like \\xe9."""
    return _text(_normalised(path))


def walk_photos(start: Path) -> Iterator[PhotoFile | Skipped | Refusal]:
    """Everything under a folder, in order of name; or the one file named, even if it is hidden.

    Links are followed, and each folder is read once. A link to a folder that holds `start` is not followed.
    """
    start = _normalised(start)
    seen = set(start.parents)
    waiting = [start]
    while waiting:
        path = waiting.pop()
        try:
            if path != start and (path.name.startswith(".") or path.name.lower() in _SYSTEM_NAMES):
                yield Skipped(_text(path), "it is hidden, or the system's own")
            elif not stat.S_ISDIR((status := path.stat()).st_mode):
                yield _file(path, status, named=path == start)
            elif (folder := Path(os.path.realpath(path))) in seen:
                yield Skipped(_text(path), "it leads to a folder that was read already, or back up the tree")
            else:
                seen.add(folder)
                waiting.extend(folder / name for name in sorted(os.listdir(folder), reverse=True))
        except OSError as error:
            if path != start and os.path.islink(path) and not isinstance(error, PermissionError):
                yield Skipped(_text(path), "it is a link that leads nowhere")
            else:
                yield Refusal(_text(path), f"it cannot be read: {error.strerror}")


def is_never_a_photo(names: list[str]) -> bool:
    """By the folders and the name of an object, whose content would cost a request."""
    hidden = any(name.startswith(".") or name.lower() in _SYSTEM_NAMES for name in names)
    return hidden or Path(names[-1]).suffix.lower() in _SIDECAR_SUFFIXES


def _file(path: Path, status: os.stat_result, named: bool) -> PhotoFile | Skipped | Refusal:
    name = _text(path)
    if not named and not stat.S_ISREG(status.st_mode):
        return Skipped(name, "it is a pipe, a socket or a device")
    if not named and _is_sidecar(path):
        return Skipped(name, "it is a sidecar or a text file")
    if (length := len(name.encode())) > MAX_ID_BYTES:
        return Refusal(name, f"its path is its id, and has {length} bytes; the limit is {MAX_ID_BYTES}, so shorten it")
    return PhotoFile(name, path, status.st_size)


def _is_sidecar(path: Path) -> bool:
    if path.suffix.lower() not in _SIDECAR_SUFFIXES:
        return False
    with path.open("rb") as file:
        return not is_image(file.read(HEAD_BYTES))


def _normalised(path: Path) -> Path:
    # A link to a file keeps its own name: the targets in a store of links are named by hashes.
    return Path(os.path.realpath(path)) if os.path.isdir(path) else Path(os.path.realpath(path.parent), path.name)


def _text(path: Path) -> str:
    return os.fsencode(path).decode("utf-8", "backslashreplace")
