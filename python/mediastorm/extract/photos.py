"""Photos as the input of `add`: found, compared with what is indexed, and made into records or messages."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mediastorm.errors import InputError
from mediastorm.extract.streams import Batch, Listed, with_content
from mediastorm.features.extractors import choose_extractor
from mediastorm.io.files.formats import find_files, has_vector_suffix
from mediastorm.io.images.decoder import decode
from mediastorm.io.images.folders import PhotoFile, Skipped, photo_id, walk_photos
from mediastorm.io.images.formats import HEAD_BYTES, is_image, read_image_file
from mediastorm.records.answers import Refusal
from mediastorm.records.parsing.images import ImageMessage, encode_image_message
from mediastorm.records.spec import SENTENCES, Spec

_PHOTOS_A_MESSAGE = 16
_FILES_SNIFFED = 200


def _looks_like_image(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return is_image(file.read(HEAD_BYTES))
    except OSError:
        return False


def are_photos(paths: Sequence[str | os.PathLike[str]], spec: Spec | None) -> bool:
    """Whether these paths mean photos, rather than files of vectors. `spec` is None for a missing collection."""
    if spec and not spec.of_photos:
        if photo := next((path for path in paths if _looks_like_image(Path(path))), None):
            advice = "`create` one with --features"
            raise InputError(f"{photo} is a photo, but the collection holds {spec.contents}; {advice}")
        return False
    if "-" in map(str, paths):
        return False
    vector_files = find_files(path for path in paths if Path(path).is_dir() or has_vector_suffix(Path(path)))[0]
    if not vector_files and spec:
        return True
    found = (one.path for path in paths for one in walk_photos(Path(path)) if isinstance(one, PhotoFile))
    # Beside photos, a table or a JSON file is a list of labels or a sidecar.
    photos = sum(map(_looks_like_image, itertools.islice(found, _FILES_SNIFFED)))
    return photos > 0 and photos >= min(len(vector_files), _FILES_SNIFFED) / 2


def feature_spec(features: str, thumbnails: bool = True, **others: Any) -> Spec:
    found = choose_extractor(features, texts=True).description
    thumbnails = thumbnails and found.name != SENTENCES
    return Spec(found.dim, found.dtype, found.metric, features=found.to_json(), thumbnails=thumbnails, **others)


def describe_photos(paths: Sequence[str | os.PathLike[str]]) -> Iterator[tuple[str, dict[str, Any] | str]]:
    """Each photo's id with its MPEG-7 descriptors from a full decode, or with the reason why it has none."""
    from mediastorm.features import mpeg7

    photos = Photos(paths)
    yield from ((refusal.source, refusal.reason) for refusal in photos.refusals)
    for photo in photos.files:
        try:
            yield photo.id, mpeg7.describe(decode(read_image_file(photo.path)).rgb).to_json()
        except InputError as error:
            yield photo.id, str(error)


class Photos:
    def __init__(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        for path in paths:
            if not os.path.lexists(path):
                raise InputError(f"{path}: No such file or directory; check the path")
        found = [one for path in paths for one in walk_photos(Path(path))]
        self.files = list({one.id: one for one in found if isinstance(one, PhotoFile)}.values())
        self.refusals = [one for one in found if isinstance(one, Refusal)]
        self.skipped = sum(isinstance(one, Skipped) for one in found)
        self.folders = [photo_id(Path(path)) for path in paths if os.path.isdir(path)]
        self.tags: dict[str, str | None] = {}  # by id, as JSON
        if not self.files and not self.refusals:
            raise InputError(f"there are no photos in {', '.join(map(str, paths))}; check the path")

    @property
    def file_bytes(self) -> int:
        return sum(photo.size for photo in self.files)

    def listed(self) -> Iterator[Listed]:
        yield from ((refusal, 0) for refusal in self.refusals)
        for number, photo in enumerate(self.files, 1):
            yield ImageMessage(photo.id, path=str(photo.path), tags=self.tags.get(photo.id)), number / len(self.files)

    def path_messages(self) -> Iterator[Batch[list[bytes]]]:
        """For a Flink on this machine."""
        listed = self.listed()
        while some := list(itertools.islice(listed, _PHOTOS_A_MESSAGE)):
            messages, refusals = [], [photo for photo, _ in some if isinstance(photo, Refusal)]
            for photo in (photo for photo, _ in some if isinstance(photo, ImageMessage)):
                try:  # JSON cannot carry a name that is not UTF-8, which is then not the photo's id
                    messages.append(encode_image_message(photo if photo.path == photo.id else with_content(photo)))
                except InputError as error:
                    refusals.append(Refusal(photo.id, str(error), photo.id))
            yield messages, refusals, some[-1][1]
