"""Do the `pivots` job's work in this process, and say how far it is."""

import dataclasses
from typing import TYPE_CHECKING, Any

from mediastorm.errors import UsageError
from mediastorm.index.pivots.selection import Rule
from mediastorm.index.pivots.space import reported_distance
from mediastorm.index.storage import pivot_sets
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.loads import read_loads
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.pivot_table import columns_of, fill_table, remove_strays
from mediastorm.progress import Progress, no_progress

if TYPE_CHECKING:
    from mediastorm.api.collection import Collection


def build(collection: "Collection", progress: Progress = no_progress, **rule: Any) -> None:
    """Choose pivots among what is stored, and compute all that the table lacks. It needs no cluster."""
    stored = collection.handle.current().stored
    progress("Choosing pivots", None)
    count = len(pivot_sets.offer_stored(stored, _adopt(stored, rule)))
    while fill_table(stored):
        progress("Computing distances", _filled(stored.manifest(), count))
    remove_strays(stored)


def describe(collection: "Collection") -> dict[str, Any]:
    stored = collection.handle.current().stored
    pivot_sets.check_has_metric(stored)
    manifest, loads = stored.manifest(), read_loads(stored)
    found = pivot_sets.read_pivots(stored, manifest.pivots) if manifest.pivots else None
    count, largest = (len(found), found.largest) if found is not None else (0, 0)
    return {
        "name": stored.name,
        "pivots": count,
        **dataclasses.asdict(Rule() if found is None else found.rule),
        "max_distance": reported_distance(stored.spec.metric, largest) or None,
        "filled": _filled(manifest, count),
        "stages": [dataclasses.asdict(load) for load in loads],
        "parallelism": max((load.parallelism for load in loads), default=None),
    }


def _adopt(stored: StoredCollection, rule: dict[str, Any]) -> str:
    known = [field.name for field in dataclasses.fields(Rule)]
    if unknown := [name for name in rule if name not in known]:
        raise UsageError(f"pivots have no option {unknown[0]}; they have {', '.join(known)}")
    return pivot_sets.adopt_rule(stored, {name: value for name, value in rule.items() if value is not None})


def _filled(manifest: Manifest, count: int) -> float:
    """The share of the table that is computed."""
    return sum(segment.rows * columns_of(manifest, segment) for segment in manifest.listed) / max(
        manifest.rows * count, 1
    )
