"""A segment, and which of its records are live at one moment. When those change, a new view takes its place."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from mediastorm.index.ivf.simd import BLOCK_ROWS
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.fetched import FetchedSegment
from mediastorm.index.storage.manifest import AnyInfo, PagedInfo, SegmentInfo
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.paged.dead import DeadBits
from mediastorm.index.storage.paged.segment import PagedSegment
from mediastorm.records.hashing import slots_of
from mediastorm.records.where import Filter

ROW_BITS = 32  # a row's name is its segment's number, then its place in that segment


class MirroredSegment:
    wins: np.ndarray  # by record: whether it is its id's latest write, which may be a tombstone
    live: np.ndarray  # by record: those that win, are of the mirror's slots, and are neither deleted nor expired
    live_count: int
    oldest_live: float  # no live record was written earlier

    def __init__(self, fetched: FetchedSegment | PagedSegment, info: AnyInfo, slots: range, cutoff: int | None) -> None:
        self.fetched, self.info, self.number, self._slots, self._cutoff = fetched, info, fetched.number, slots, cutoff
        self.first_name, self.has_many_vectors = fetched.number << ROW_BITS, fetched.has_many_vectors
        self.describe, self.describe_one = fetched.describe, fetched.describe_one

    @property
    def table(self) -> pa.RecordBatch:
        return self.fetched.table

    @property
    def vectors(self) -> np.ndarray:
        return self.fetched.vectors

    @property
    def owners(self) -> np.ndarray:
        """The record of each vector."""
        return self.fetched.owners

    def is_live(self, records: np.ndarray) -> np.ndarray:
        return self.live[records]

    def allowed(self, where: Filter | None) -> np.ndarray:
        """By record: live, and matching the filter."""
        return self.live & self.fetched.matches(where) if where else self.live

    def allowed_count(self, where: Filter | None) -> int:
        """Of rows."""
        return int(np.count_nonzero(self.allowed(where)[self.owners]))

    def tag_names(self) -> Iterable[str]:
        """Those of dead records too."""
        raise NotImplementedError

    def kinds(self, name: str, as_times: bool = False) -> list[str]:
        """The kinds of value that live records hold in this tag."""
        raise NotImplementedError

    def _is_within_slots(self) -> bool:
        return self._slots.start <= self.info.slots[0] and self.info.slots[1] < self._slots.stop

    def _find_live(self, has_expired: bool) -> np.ndarray:
        live = self.wins & ~self.fetched.column("deleted")
        if has_expired:
            live &= self.fetched.column("time") >= self._cutoff
        if not self._is_within_slots():
            slots = slots_of(self.fetched.column("hash"))
            live &= (slots >= self._slots.start) & (slots < self._slots.stop)
        return live

    def _find_oldest(self) -> float:
        return int(self.fetched.column("time")[self.live].min()) if self.live_count else math.inf


class FlatView(MirroredSegment):
    fetched: FetchedSegment
    info: SegmentInfo

    def __init__(self, fetched: FetchedSegment, slots: range, cutoff: int | None, wins: np.ndarray) -> None:
        super().__init__(fetched, fetched.info, slots, cutoff)
        self.wins, self._kinds = wins, dict[tuple[str, bool], list[str]]()
        self.live = self._find_live(cutoff is not None)
        self.live_count = int(np.count_nonzero(self.live))
        self.oldest_live = math.inf if cutoff is None else self._find_oldest()

    def tag_names(self) -> Iterable[str]:
        return self.fetched.tag_columns.names()

    def kinds(self, name: str, as_times: bool = False) -> list[str]:
        if (name, as_times) not in self._kinds and name in self.tag_names():
            self._kinds[name, as_times] = self.fetched.tag_columns.kinds(name, self.live, as_times)
        return self._kinds.get((name, as_times), [])


class PagedView(MirroredSegment):
    """It reads nothing until it is asked, unless some of its records have expired."""

    fetched: PagedSegment
    info: PagedInfo

    def __init__(
        self,
        fetched: PagedSegment,
        info: PagedInfo,
        slots: range,
        cutoff: int | None,
        lost: np.ndarray,
        stored: StoredCollection,
        memory: Memory,
    ) -> None:
        """`lost` are records that the stored bitmap may lack: flat segments have outranked them."""
        super().__init__(fetched, info, slots, cutoff)
        self._lost, self._stored, self._memory = lost, stored, memory
        self._has_expired = cutoff is not None and bool(info.times) and info.times[0] < cutoff
        self._is_plain = not self._has_expired and self._is_within_slots()
        self.oldest_live = self._find_oldest() if self._has_expired else info.times[0] if info.times else math.inf

    @property
    def wins(self) -> np.ndarray:  # type: ignore[override]
        wins = ~self._dead.by_record(self.info)
        wins[self._lost] = False
        return wins

    @cached_property
    def live(self) -> np.ndarray:  # type: ignore[override]
        return self._memory.keep(self._find_live(self._has_expired))

    @cached_property
    def live_count(self) -> int:  # type: ignore[override]
        if not self._is_plain:
            return int(np.count_nonzero(self.live))
        lost = self._lost[~self._dead.has(self._lost)] if len(self._lost) else self._lost
        return self.info.live - (int(np.count_nonzero(~self.fetched.reader.at("deleted", lost))) if len(lost) else 0)

    def is_live(self, records: np.ndarray) -> np.ndarray:
        if not self._is_plain:
            return self.live[records]
        return ~(self._dead.has(records) | np.isin(records, self._lost) | self.fetched.reader.at("deleted", records))

    def allowed_rows(self, where: Filter | None) -> np.ndarray:
        """For each block of the scan layout, a bit for each row that a search may return."""
        if where is None and self._is_plain and not len(self._lost):
            return ~self._dead.rows.view("<u2")
        allowed = self.allowed(where)[self.owners]
        return np.packbits(np.pad(allowed, (0, -len(allowed) % BLOCK_ROWS)), bitorder="little").view("<u2")

    def allowed_count(self, where: Filter | None) -> int:
        return int(
            np.count_nonzero(np.unpackbits(self.allowed_rows(where).view(np.uint8), None, self.info.rows, "little"))
        )

    def tag_names(self) -> Iterable[str]:
        return self.fetched.kinds()

    def kinds(self, name: str, as_times: bool = False) -> list[str]:
        """Dead records count too, which spares parsing the tags again whenever one dies."""
        kinds = self.fetched.kinds().get(name, [])
        return self.fetched.kinds_of_time(name) if as_times and kinds else kinds

    @staticmethod
    def read_bitmaps(views: Sequence["PagedView"]) -> None:
        """In one call to the store."""
        if unread := [view for view in views if "_dead" not in vars(view)]:
            for view, bits in zip(
                unread, DeadBits.read_all(unread[0]._stored, [view.info for view in unread]), strict=True
            ):
                view._dead = bits

    @cached_property
    def _dead(self) -> DeadBits:
        return DeadBits.read(self._stored, self.info)
