"""Adding the photos under a prefix in S3. Each has its URL as its id."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from mediastorm.api.handle import Handle
from mediastorm.errors import InputError
from mediastorm.extract.attachments import source_in
from mediastorm.extract.streams import Listed
from mediastorm.index.storage.lookup import located
from mediastorm.index.storage.mirror import Mirror
from mediastorm.io.files.formats import has_vector_suffix
from mediastorm.io.images.folders import is_never_a_photo
from mediastorm.io.objects import Objects
from mediastorm.records.answers import AddReport, Refusal
from mediastorm.records.fingerprints import has_keypoints
from mediastorm.records.parsing.fields import check_id
from mediastorm.records.parsing.images import ImageMessage

_OBJECTS_SNIFFED, _OBJECTS_A_LOOK = 200, 1000


def are_photo_objects(objects: Objects, urls: list[str]) -> bool:
    """Beside photos, a table is a list of labels. Beside tables, a name that begins with _ is a writer's marker."""
    found = [(url, one.url) for url in urls for one in itertools.islice(objects.under(url), _OBJECTS_SNIFFED)]
    tables = sum(has_vector_suffix(Path(own)) for _, own in found)
    photos = sum(_may_be_a_photo(*pair) and "/_" not in pair[1].removeprefix(pair[0].rstrip("/")) for pair in found)
    return photos > 0 and photos >= tables / 2


def changed_photos(handle: Handle, urls: list[str], report: AddReport) -> Iterator[Listed]:
    """Those that are indexed as they are keep their tags, and are only counted as skipped."""
    is_renewed = handle.current().stored.spec.ttl is not None  # adding a photo again is how it is kept
    for url in urls:
        listed = handle.objects.under(url)
        while some := list(itertools.islice(listed, _OBJECTS_A_LOOK)):
            known = handle.read_mirror(partial(_indexed, [one.url for one in some]), resolve=False)
            for one in some:
                etag, tags, is_whole = known.get(one.url, (None, None, False))
                if not _may_be_a_photo(url, one.url) or (etag == one.etag and is_whole and not is_renewed):
                    report.skipped += 1
                else:
                    yield _photo(one.url, tags if etag == one.etag else None), None


def _may_be_a_photo(named: str, url: str) -> bool:
    return not has_vector_suffix(Path(url)) and (url == named or not is_never_a_photo(url[len(named) :].split("/")))


def _photo(url: str, tags: str | None) -> ImageMessage | Refusal:
    try:
        return ImageMessage(check_id(url).decode(), path=url, tags=tags)
    except InputError as error:
        return Refusal(url, f"{error}. Its URL is its id, unless a manifest gives it another")


def _indexed(ids: list[str], mirror: Mirror) -> dict[str, tuple[str | None, str | None, bool]]:
    """The ETag and the tags of each, and whether it has all that the collection keeps."""
    found = {}
    for segment, rows, names in located(mirror, ids):
        records = segment.fetched.take(rows).select(["tags", "fingerprint"]).to_pylist()
        for id, attachment, own in zip(names, segment.fetched.attachments(rows), records, strict=True):
            is_whole = has_keypoints(own["fingerprint"]) or not mirror.stored.spec.keypoints
            found[id] = source_in(id, attachment)[1], own["tags"], is_whole
    return found
