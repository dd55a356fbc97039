"""Copy a collection from one store to another: a backup, a restore, and the move from a laptop to HBase."""

import dataclasses
from collections.abc import Callable

from mediastorm.adapters.stores.base import prefixed
from mediastorm.index import rows
from mediastorm.index.catalog import Catalog
from mediastorm.index.manifest import Manifest
from mediastorm.index.pivot_table import table_keys
from mediastorm.index.stored import StoredCollection


def copy_collection(
    source: StoredCollection, catalog: Catalog, name: str, report: Callable[[float], None]
) -> StoredCollection:
    """Copy the rows of one manifest, checking each, and report the share done."""

    def fill(target: StoredCollection) -> Manifest:
        copied: set[str] = set()

        def transfer(key: str, value: bytes | None) -> tuple[str, bytes]:
            new_key = key.replace(source.uid, target.uid, 1)
            return new_key, rows.seal(new_key, rows.unseal(key, value))

        def copy_runs(manifest: Manifest) -> Manifest:
            keys = [rows.chunk_key(source.uid, run.id, n) for run in manifest.runs for n in range(len(run.cuts()) - 1)]
            codebooks = {manifest.codebook, *(run.codebook for run in manifest.runs)} - {""}
            keys += [rows.codebook_key(source.uid, codebook) for codebook in codebooks]
            keys += [rows.pivots_key(source.uid, manifest.pivots)] if manifest.pivots else []
            keys += [key for run in manifest.runs for band in table_keys(source.uid, manifest, run) for key in band]
            waiting = [key for key in keys if key not in copied]
            for start in range(0, len(waiting), 8):
                some = waiting[start : start + 8]
                target.store.put(list(map(transfer, some, source.store.get(some))))
                copied.update(key for key in some if key != rows.pivots_key(source.uid, manifest.pivots))  # it grows
                report((start + len(some)) / len(waiting))
            return manifest

        manifest = source.consistently(copy_runs)
        for key, value in source.store.scan(*prefixed(rows.refusals_prefix(source.uid))):
            target.store.put([transfer(key, value)])
        # The copy has a topic of its own. Every write to it takes a later epoch, and so outranks what was copied.
        kept = ("sequence", "runs", "codebook", "trained_rows", "rows_since_training", "epoch", "pivots")
        tables = {run.id: manifest.tables[run.id] for run in manifest.runs if run.id in manifest.tables}
        return dataclasses.replace(Manifest(tables=tables), **{field: getattr(manifest, field) for field in kept})

    return catalog.create(name, source.spec, fill, origin=source.uid)
