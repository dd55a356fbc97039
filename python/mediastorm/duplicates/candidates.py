"""The photos in the index that an image may be a copy of."""

import numpy as np

from mediastorm.duplicates.algorithm.variants import is_colourless, orientations, shape_codes
from mediastorm.duplicates.algorithm.verdict import MOST_COPIES
from mediastorm.index.ivf import kernels
from mediastorm.index.ivf.lists import InvertedLists, TopK, signed, squared_distances
from mediastorm.index.storage.views import ROW_BITS, MirroredSegment
from mediastorm.records.search_options import SearchOptions
from mediastorm.records.where import Filter
from mediastorm.search.photo_search import options_for_vectors, photo_results
from mediastorm.search.searcher import Searcher

_LISTED = MOST_COPIES + 4  # room for the image itself, and to tell that there are more
_GREY, _COLOURED = 0, 1


class _Shapes:
    """A segment's descriptors without their colours, in two lists: grey photos, and the rest."""

    def __init__(self, segment: MirroredSegment, searcher: Searcher) -> None:
        list_ids, rows = np.where(is_colourless(segment.vectors), _GREY, _COLOURED), np.arange(segment.info.rows)
        codes = shape_codes(segment.vectors)
        self.lists = InvertedLists(np.bincount(list_ids, minlength=2), codes.shape[1], searcher.mirror.memory.allocate)
        self._places = self.lists.fill(codes, rows, list_ids)
        self.lists.names[self._places] = rows + segment.first_name
        self._live = np.zeros(0, bool)

    def bias(self, segment: MirroredSegment, wanted: Filter | None) -> np.ndarray:
        if self._live is not (allowed := segment.allowed(wanted)):
            self._live, self._bias = allowed, self.lists.bias.copy()
            self._bias[self._places[~self._live[segment.owners]]] = kernels.HIDDEN_BIAS
        return self._bias


class Candidates:
    def __init__(self, searcher: Searcher) -> None:
        self._searcher, self._spec = searcher, searcher.mirror.stored.spec
        self._shapes: dict[int, _Shapes] = {}

    def lists(self, vectors: np.ndarray, where: str | None) -> list[list[str]]:
        """Ids, nearest first, for each way of asking. The first list is for the image as it is."""
        options = SearchOptions(_LISTED, where=where)
        if self._spec.metric != "mpeg7" or len(vectors) != 1:
            found = self._searcher.search(vectors.astype(np.float32), options_for_vectors(self._spec, options), False)
            return [_nearest(photo_results(self._spec, found, options).ids.ravel())]
        turned = orientations(vectors[0])
        found = self._searcher.search(turned, options, refresh=False)
        others = found.ids[1:].ravel()[np.argsort(found.distances[1:].ravel(), kind="stable")]
        return [_nearest(found.ids[0]), _nearest(others), self._by_shape(turned, self._searcher.mirror.filter(where))]

    def _by_shape(self, turned: np.ndarray, wanted: Filter | None) -> list[str]:
        """Colours would hide a grey copy. So a grey image meets every photo without them, and any other the grey."""
        segments = {segment.number: segment for segment in self._searcher.mirror.segments.values() if segment.info.rows}
        self._shapes = {
            number: self._shapes.get(number) or _Shapes(segment, self._searcher) for number, segment in segments.items()
        }
        list_ids = np.tile([_GREY, _COLOURED] if is_colourless(turned[:1])[0] else [_GREY], (len(turned), 1))
        queries, top = signed(shape_codes(turned)), TopK(len(turned), _LISTED)
        for number, shapes in self._shapes.items():
            shapes.lists.scan(queries, list_ids, top, shapes.bias(segments[number], wanted))
        names = top.names.ravel()[np.argsort(squared_distances(top.scores, queries).ravel(), kind="stable")]
        chosen = names[names >= 0][: 2 * _LISTED].tolist()
        return _nearest([segments[name >> ROW_BITS].describe_one(name % 2**ROW_BITS)[0] for name in chosen])


def _nearest(ids: np.ndarray | list[str]) -> list[str]:
    return [id for id in dict.fromkeys(ids) if id is not None][:_LISTED]
