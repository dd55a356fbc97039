from typing import Any

from mediastorm.errors import UsageError
from mediastorm.index.declaration import CollectionJob, feature_models, open_collection
from mediastorm.runtime.contract import JobOption
from mediastorm.settings import Settings

RULE = (
    JobOption("alpha", float, "Pivots lie this share of the largest distance apart. At first 0.4."),
    JobOption("max_pivots", int, "The most pivots. At first 64."),
    JobOption("max_distance", float, "The largest distance, for pivots. Else it is estimated."),
)


class PivotsJob(CollectionJob):
    name = "pivots"
    inputs = ("records",)
    controls = ("checks",)
    outputs = ("duplicates",)
    options = (
        JobOption("auto_parallelism", bool, "For pivots: enough that no stage is busy over half the time."),
        *RULE,
    )

    def own_topics(self, spec: Any) -> list[str]:
        return ["duplicates", "checks"] if spec.features and spec.thumbnails else []

    def files(self, settings: Settings, name: str) -> list[tuple[str, str]]:
        return feature_models(settings, name)

    def prepare(self, settings: Settings, name: str, parallelism: int | None, **options: Any) -> int | None:
        from mediastorm.index.storage.loads import read_loads
        from mediastorm.index.storage.pivot_sets import adopt_rule

        if (auto := options.pop("auto_parallelism", False)) and parallelism is not None:
            raise UsageError("give either a parallelism or --auto-parallelism, not both")
        with open_collection(settings, name) as stored:
            if auto and not (parallelism := max((load.parallelism for load in read_loads(stored)), default=None)):
                raise UsageError(f"the pivots job of {name} has not worked yet; let it run without --auto-parallelism")
            adopt_rule(stored, {key: value for key, value in options.items() if value is not None})
        return parallelism


JOB = PivotsJob()
