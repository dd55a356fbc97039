from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mediastorm.runtime.contract import Binding, Job, create_topics
from mediastorm.settings import Settings


class FilterJob(Job):
    name = "filter"
    inputs = ("images", "records")  # a chain reads one of them
    controls = ("control", "labels")
    outputs = ("accepted", "decisions", "overflow", "refused", "status", "control")
    telling_topic = "status"
    written = ("accepted", "rejected")
    own_parallelism = "give a stage's `capacity` as a list, with an entry for each replica, and train it again"
    reports = True

    def prepare(self, settings: Settings, name: str, parallelism: int | None, **options: Any) -> int:
        from mediastorm.features.user_models import UserModel
        from mediastorm.filter.api import check_into
        from mediastorm.filter.scorers import load_scorer
        from mediastorm.filter.stage_file import PIXELS
        from mediastorm.index.namespace import check_feedable

        chain = _chain(settings, name)
        for stage in chain.stages:
            if isinstance(stage.scorer, UserModel):  # now, and not in a job that fails over and over
                load_scorer(stage.scorer, stage.features == PIXELS)
        check_into(settings, chain)
        if chain.options.into:
            check_feedable(settings, chain.options.into)
        return max(chain.trellis.replicas)

    def bind(self, settings: Settings, name: str) -> Binding:
        from mediastorm.io.kafka.client import topic_name

        chain = _chain(settings, name)
        topics, wide = {kind: topic_name(name, kind) for kind in (chain.input, "labels", *self.outputs)}, [chain.input]
        if chain.options.into:
            topics["accepted"], wide = topic_name(chain.options.into, chain.input), [*wide, "accepted"]
        ids = create_topics(settings, topics, [chain.input, "control"], wide)
        return Binding(f"{chain.id} {ids}", self.group(name), topics)  # saved state belongs to one training

    def files(self, settings: Settings, name: str) -> Iterator[tuple[str, str]]:
        from mediastorm.features.models.needs import model_needs
        from mediastorm.features.user_models import UserModel

        for stage in _chain(settings, name).stages:
            if not isinstance(stage.features, str):
                yield from model_needs(stage.features.name, stage.features.model, stage.features.preprocessing)
            if isinstance(stage.scorer, UserModel):
                yield from stage.scorer.files()

    def counter(self, settings: Settings, name: str) -> Callable[[bytes | None], int] | None:
        from mediastorm.records.parsing.messages import count_records

        chain = _chain(settings, name)
        return partial(count_records, spec=chain.spec) if chain.dim else None

    def status(self, settings: Settings, name: str) -> dict[str, Any] | None:
        """The last `status` message: counts, utility and operating points."""
        from mediastorm.runtime.control_topics import latest

        return latest(settings, self.name, name, "status").get("status")


def _chain(settings: Settings, name: str) -> Any:
    from mediastorm.filter.model_file import FILES, read_chain

    return read_chain(FILES.path(settings, name))


JOB = FilterJob()
