"""Photos as the input of `add`: found, compared with what is indexed, and made into records or messages."""

import contextlib
import itertools
import os
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mediastorm.errors import InputError
from mediastorm.extract import extraction
from mediastorm.features.extractors import choose_extractor
from mediastorm.features.sandbox import ExtractorSandbox, open_sandbox
from mediastorm.io.files.formats import find_files, has_vector_suffix
from mediastorm.io.images.decoder import decode
from mediastorm.io.images.folders import PhotoFile, Skipped, photo_id, walk_photos
from mediastorm.io.images.formats import HEAD_BYTES, is_image, read_image_file
from mediastorm.io.images.origins import origin_of
from mediastorm.limits import MAX_MESSAGE_BYTES
from mediastorm.records.block import Records, Refusal
from mediastorm.records.parsing.images import ImageMessage, encode_image_message, frame_image_message
from mediastorm.records.spec import SENTENCES, Spec

T = TypeVar("T")
Batch = tuple[T, list[Refusal], float]

_PHOTOS_A_BATCH = 256
_PHOTOS_A_CALL = 16
_FILES_SNIFFED = 200
_LARGEST_ON_A_TOPIC = MAX_MESSAGE_BYTES - 2**20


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

    def records(self, spec: Spec, workers: int) -> Iterator[Batch[Records]]:
        """Extracted here, by a few child processes."""
        sandboxes: queue.LifoQueue[ExtractorSandbox] = queue.LifoQueue()

        def extract(photos: list[PhotoFile]) -> list[extraction.Extracted | InputError]:
            sandbox = sandboxes.get()
            try:
                return [*extraction.extract_all(sandbox, spec, map(self._by_path, photos), None)]
            finally:
                sandboxes.put(sandbox)

        def extract_in_groups(photos: list[PhotoFile]) -> Iterable[extraction.Extracted | InputError]:
            groups = (photos[start : start + _PHOTOS_A_CALL] for start in range(0, len(photos), _PHOTOS_A_CALL))
            return itertools.chain.from_iterable(pool.map(extract, groups))

        with contextlib.ExitStack() as stack:
            # A child takes a second to start, which a few photos do not repay.
            workers = min(workers, 1 + len(self.files) // _PHOTOS_A_BATCH)
            for _ in range(workers):
                sandboxes.put(stack.enter_context(open_sandbox(spec)))
            pool = stack.enter_context(ThreadPoolExecutor(workers))
            for extracted, refusals, done in self._batches(extract_in_groups, _PHOTOS_A_BATCH):
                yield extraction.records_of(extracted, spec), refusals, done

    def path_messages(self) -> Iterator[Batch[list[bytes]]]:
        """For a Flink on this machine."""

        def message(photo: PhotoFile) -> bytes:
            try:
                os.fspath(photo.path).encode()
            except UnicodeError:  # JSON cannot carry this name
                return encode_image_message(self._by_content(photo))
            return encode_image_message(self._by_path(photo))

        return self._batches(partial(_each, message), 16)

    def image_messages(self) -> Iterator[Batch[list[tuple[str, bytes]]]]:
        """(id, bytes) for the `images` topic."""

        def read(photo: PhotoFile) -> tuple[str, bytes]:
            if photo.size > _LARGEST_ON_A_TOPIC:
                advice = "save a smaller copy, or send its `path` to the images topic"
                raise InputError(f"it has {photo.size:,} bytes, and Kafka carries {_LARGEST_ON_A_TOPIC:,}; {advice}")
            return photo.id, frame_image_message(self._by_content(photo))

        return self._batches(partial(_each, read), 4)

    def _by_path(self, photo: PhotoFile) -> ImageMessage:
        return ImageMessage(photo.id, path=str(photo.path), tags=self.tags.get(photo.id))

    def _by_content(self, photo: PhotoFile) -> ImageMessage:
        origin = origin_of(photo.path, photo.id)
        return ImageMessage(photo.id, read_image_file(photo.path), tags=self.tags.get(photo.id), origin=origin)

    def _batches(
        self, work: Callable[[list[PhotoFile]], Iterable[T | InputError]], size: int
    ) -> Iterator[Batch[list[T]]]:
        yield [], self.refusals, 0
        for start in range(0, len(self.files), size):
            photos = self.files[start : start + size]
            outcomes = list(zip(photos, work(photos), strict=True))
            yield (
                [one for _, one in outcomes if not isinstance(one, InputError)],
                [Refusal(photo.id, str(one), photo.id) for photo, one in outcomes if isinstance(one, InputError)],
                min(1, (start + size) / len(self.files)),
            )


def _each(work: Callable[[PhotoFile], T], photos: list[PhotoFile]) -> Iterator[T | InputError]:
    for photo in photos:
        try:
            yield work(photo)
        except InputError as error:
            yield error
