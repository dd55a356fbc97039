"""A photo's verdict: its copies in the collection and on its blocklist, but for the pairs that users have marked."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from mediastorm.duplicates.algorithm.slots import on_one_template
from mediastorm.duplicates.algorithm.verdict import MOST_COPIES, Copy, Verdict
from mediastorm.duplicates.blocklist import Blocked, BlocklistReaders
from mediastorm.duplicates.finder import CopyFinder, Found, Suspect
from mediastorm.duplicates.stored_photos import Photo
from mediastorm.errors import InputError, NoSuchCollectionError, UsageError
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.marks import are_marked
from mediastorm.index.storage.mirror import Mirror
from mediastorm.records.where import Filter
from mediastorm.search.searcher import Searcher


class Verifier:
    """Answers as of its searcher's last refresh, and of the blocklist as it is. Not for use by two threads at once."""

    def __init__(self, searcher: Searcher) -> None:
        self._finder, self._mirror = CopyFinder(searcher), searcher.mirror
        self._readers = BlocklistReaders(self._mirror.stored, self._finder, self._finder_in)
        self.photos = self._finder.photos
        self.last_blocklist: Blocked[CopyFinder] | None = None

    def blocklist(self) -> Blocked[CopyFinder] | None:
        try:
            listed = self.last_blocklist = self._readers.of(self._mirror.manifest)
            if listed and listed.reader is not self._finder:
                listed.reader.searcher.refresh()
        except (NoSuchCollectionError, UsageError) as error:
            raise InputError(f"its blocklist cannot be read, so set another with `blocklist`: {error}") from None
        return listed

    def verdict(self, photo: Photo, where: str | None = None, suspects: Iterable[Copy] = ()) -> Verdict:
        """Among the records that pass `where`. `suspects` are on the blocklist, and were found from their side.

        A fault of the store is raised. One of the image's own, or of a candidate's, is the verdict.
        """
        query, wanted = Suspect(photo), self._mirror.filter(where)
        try:
            copies = self._copies(query, self._finder, where, wanted)
            blocked = None
            if listed := self.blocklist():
                found = self._copies(query, listed.reader, listed.where, listed.wanted)
                blocked = list({copy.id: copy for copy in (*suspects, *found)}.values())
            if not copies and not blocked and query.is_blank:
                return Verdict(photo.id, "blank", blocked=blocked)
        except InputError as error:
            return Verdict.failed(photo.id, error)
        return Verdict.of(photo.id, copies, blocked)

    def every_copy(self, photo: Photo, finder: CopyFinder) -> Iterator[Copy]:
        """In the collection, of a photo that `finder` has."""
        query, own = self._query_for(Suspect(photo), finder, self._finder), photo.id if finder is self._finder else None
        alike = itertools.chain.from_iterable(self._finder.alike(query, None, None, own, every=True))
        return (
            one.copy for one in self._unmarked(photo, itertools.chain(self._finder.identical(query, None, own), alike))
        )

    def other_pictures(self, photo: Photo, where: str | None) -> list[Copy]:
        """One copy for each picture, where many records of a few would fill a verdict."""
        alike = self._finder.alike(Suspect(photo), where, self._mirror.filter(where), photo.id)
        firsts = itertools.islice(self._unmarked(photo, map(next, alike)), MOST_COPIES)
        return [one.copy for one in firsts]

    def _copies(self, query: Suspect, finder: CopyFinder, where: str | None, wanted: Filter | None) -> list[Copy]:
        """Up to one more than a verdict lists."""
        is_own, photo, kept = finder is self._finder, query.photo, dict[str, Found]()
        query, own = self._query_for(query, self._finder, finder), photo.id if is_own else None
        alike = itertools.chain.from_iterable(finder.alike(query, where, wanted, own))
        try:
            for one in self._unmarked(photo, itertools.chain(finder.identical(query, wanted, own), alike)):
                if copy := self._beside(photo, one) if is_own else one.copy:
                    kept.setdefault(copy.id, one._replace(copy=copy))
                if len(kept) > MOST_COPIES:
                    break
        except InputError:
            if not kept:
                raise
        found = list(kept.values())
        if is_own and not wanted:  # on a blocklist, every version of a picture is one more reason to block the next
            matches = list({id(one.match): one.match for one in found if one.match}.values())
            fillings = {id(matches[at]) for at in on_one_template(matches)}
            found = [one for one in found if id(one.match) not in fillings]
        return [one.copy for one in found]

    def _unmarked(self, photo: Photo, found: Iterable[Found]) -> Iterator[Found]:
        marked = {photo.fingerprint: False}
        for one in found:
            if one.fingerprint not in marked:
                (marked[one.fingerprint],) = are_marked(self._mirror.stored, [(photo.fingerprint, one.fingerprint)])
            if not marked[one.fingerprint]:
                yield one

    def _beside(self, photo: Photo, found: Found) -> Copy | None:
        """None if it is the photo's own file, or the only one left of the two."""
        other = self.photos.file(found.copy.id, found.place)
        if photo.file.is_same_file(other) or (other.here and photo.file.is_missing_beside(other)):
            return None
        return replace(found.copy, missing=other.is_missing_beside(photo.file))

    @staticmethod
    def _query_for(query: Suspect, source: CopyFinder, target: CopyFinder) -> Suspect:
        """Vectors mean nothing under other features."""
        if source.mirror.stored.spec.features == target.mirror.stored.spec.features:
            return query
        return Suspect(query.photo._replace(vectors=query.photo.vectors[:0]))

    def _finder_in(self, other: StoredCollection) -> CopyFinder:
        return CopyFinder(Searcher(Mirror(other, self._mirror.memory)))
