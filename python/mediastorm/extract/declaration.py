from typing import Any

from mediastorm.errors import UsageError
from mediastorm.index.declaration import CollectionJob, feature_models


class ExtractJob(CollectionJob):
    name = "extract"
    inputs = ("images",)
    outputs = ("records",)  # which carry its refusals too, for `index` to count and publish
    ingests = True
    files = staticmethod(feature_models)

    def own_topics(self, spec: Any) -> list[str]:
        if not spec.of_photos:
            raise UsageError(f"the collection holds {spec.contents}, not photos; `create` a collection with --features")
        return []


JOB = ExtractJob()
