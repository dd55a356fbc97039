from collections.abc import Callable

from mediastorm.index.declaration import CollectionJob, feature_models, open_collection
from mediastorm.settings import Settings


class SearchJob(CollectionJob):
    name = "search"
    inputs = ("queries",)
    outputs = ("results",)
    written = ("answered",)
    follows_epoch = False
    files = staticmethod(feature_models)

    def counter(self, settings: Settings, name: str) -> Callable[[bytes | None], int]:
        from mediastorm.records.parsing.queries import parse_queries

        with open_collection(settings, name) as stored:
            spec = stored.spec
        return lambda payload: sum(len(getattr(one, "query_ids", [one])) for one in parse_queries(payload, spec))


JOB = SearchJob()
