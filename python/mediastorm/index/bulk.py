"""Write many vectors that are all at hand: train first, and store each vector once."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from mediastorm.index import dvc, phases
from mediastorm.index.storage import paging_policy
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.keyed import Keyed
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.paging import Pager
from mediastorm.index.storage.retraining import Coming, retrain, training_is_due
from mediastorm.records.block import Records
from mediastorm.records.spec import Spec
from mediastorm.records.watermarks import WHOLE

LEAST_BYTES = 16 * 2**20

_FLAT_BYTES = 32 * 2**20  # too large to be compacted again


def suits(spec: Spec, rows: int) -> bool:
    return spec.key == "cells" and not spec.features and rows * spec.vector_bytes >= LEAST_BYTES


class BulkWrite:
    def __init__(self, stored: StoredCollection, coming: Coming) -> None:
        if coming.rows and training_is_due(stored, manifest := stored.manifest(), coming.rows):
            retrain(stored, manifest, coming)
        self._stored, spec = stored, stored.spec
        self._pager = Pager(stored) if paging_policy.is_large(spec, stored.manifest(), coming.rows) else None
        self.block_rows = paging_policy.paged_rows(spec) if self._pager else _FLAT_BYTES // (spec.vector_bytes + 32)

    def write(self, blocks: Iterable[Records]) -> Iterator[int]:
        """Yields the size of each stamped block once it is searchable. One is stored while the next is prepared."""
        storing: list[Future[int]] = []
        with ThreadPoolExecutor(1, "stores blocks") as pool:
            for records in blocks:
                manifest = self._stored.manifest()
                keys = dvc.sort_keys(self._stored.codebook(manifest.codebook), records.vectors)
                yield from (future.result() for future in storing)
                storing = [pool.submit(self._store, manifest, Keyed(records, keys))]
            yield from (future.result() for future in storing)

    def _store(self, manifest: Manifest, keyed: Keyed) -> int:
        stored = self._stored
        if self._pager:
            self._pager.add(manifest, keyed, stored.codebook(manifest.codebook).wear(dvc.primary_keys(keyed.keys)))
            stored.commit(lambda fresh: fresh.count(len(keyed.records)))
        else:
            gathered = phases.Gathered(WHOLE, manifest.codebook, keyed.records, keyed.keys)
            phases.reduce(stored, phases.map2(stored, stored.manifest(), gathered))
        return len(keyed.records)
