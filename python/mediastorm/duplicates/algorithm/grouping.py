"""Groups of whole copies."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from scipy.cluster.hierarchy import DisjointSet

from mediastorm.duplicates.algorithm.verdict import Copy

# Two regions that span this much of each side overlap, so no collage can hold both.
_LEAST_SPAN = 0.6


def whole_copies(
    links: Iterable[tuple[str, Copy]], fingerprints: Mapping[str, int], marked: Iterable[tuple[int, int]]
) -> list[set[str]]:
    """The ids that a chain of them joins, closest copies first, but never two files that are `marked` as no copies."""
    apart, joined = defaultdict(set), DisjointSet()
    for first, second in marked:
        apart[first].add(second)
        apart[second].add(first)
    held = {id: {own} for id, own in fingerprints.items() if own in apart}  # by a group's root: its marked files
    for id, copy in sorted(filter(_is_whole, links), key=lambda link: (link[1].kind != "file", -link[1].score)):
        joined.add(id)
        joined.add(copy.id)
        own, other = (held.get(joined[one], set()) for one in (id, copy.id))
        if not any(apart[one] & other for one in own) and joined.merge(id, copy.id):
            held[joined[id]] = own | other
    return [group for group in joined.subsets() if len(group) > 1]


def _is_whole(link: tuple[str, Copy]) -> bool:
    return all(min(box[2] - box[0], box[3] - box[1]) > _LEAST_SPAN for box in (link[1].region, link[1].copy_region))
