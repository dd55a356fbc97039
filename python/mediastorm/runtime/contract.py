"""What a job declares about itself, in its folder's declaration.py. docs/guides/add-a-job.md has an example.

Every command loads every declaration, so their methods import what they need when they are called.
"""

import importlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_PARALLELISM
from mediastorm.progress import Report
from mediastorm.settings import Settings

COLLECTION = "collection"


class JobOption(NamedTuple):
    """A keyword of `Home.submit`, and an option of `mediastorm submit`."""

    name: str
    type: type
    help: str


class Binding(NamedTuple):
    """A job's tie to the topics of one name."""

    identity: str  # saved state belongs to it, and a running job with another is replaced
    group: str  # Kafka's consumer group
    topics: Mapping[str, str]  # by kind
    epoch: int = 0  # of a collection's input topics


class Job:
    """A job with names of its own, which are those of its models. index/declaration.py has `CollectionJob`."""

    name = ""
    # Kinds of topic: the last word of mediastorm.NAME.KIND.
    inputs: Sequence[str] = ()  # what waits in these is the job's lag
    controls: Sequence[str] = ()  # read too, but they only steer it
    outputs: Sequence[str] = ()
    ordered = False  # its input has one partition
    telling_topic = ""  # no other job has it, so other homes on the cluster know by it that a name is taken

    # Flink counters, such that read = the sum of `written` + refused + `skipped`.
    written: Sequence[str] = ()  # with none, the job counts no outcomes
    skipped = "shed"

    options: Sequence[JobOption] = ()
    own_parallelism = ""  # if the job refuses a parallelism: what sets it instead
    lowers = True  # it gives subtasks back when its load falls
    ingests = False  # a write to a collection waits for it, and a message is done once it is searchable
    reports = False  # it has a `status`, which panel.js in its folder draws on the web page

    @property
    def kind(self) -> str:
        """What its names stand for, as `drop --kind` says it."""
        return self.name

    @property
    def package(self) -> str:
        return type(self).__module__.rpartition(".")[0]

    @property
    def topic_kinds(self) -> set[str]:
        return {*self.inputs, *self.controls, *self.outputs}

    def group(self, owner: str) -> str:
        return f"mediastorm.{owner}.{self.name}"

    def check_parallelism(self, parallelism: int | None) -> None:
        if parallelism is not None and self.own_parallelism:
            raise UsageError(f"the {self.name} job takes no parallelism; leave it out: {self.own_parallelism}")
        if parallelism is not None and not 1 <= parallelism <= MAX_PARALLELISM:
            raise UsageError(f"the parallelism is {parallelism}; give 1 to {MAX_PARALLELISM}")

    def prepare(self, settings: Settings, name: str, parallelism: int | None, **options: Any) -> int | None:
        """The first step of `submit`: refuse what would fail, and keep the options. Returns the slots to take."""
        return parallelism

    def bind(self, settings: Settings, name: str) -> Binding:
        """Create the topics that are missing."""
        from mediastorm.io.kafka.client import topic_name

        topics = {kind: topic_name(name, kind) for kind in self.topic_kinds}
        ids = create_topics(settings, topics, [*self.inputs, *self.controls], () if self.ordered else self.inputs)
        return Binding(ids, self.group(name), topics)

    def files(self, settings: Settings, name: str) -> Iterable[tuple[str, str]]:
        """(format, path) of each file to ship with the job. A format that names an extra needs it."""
        return ()

    def build(self, submission: Any) -> None:
        """Wire the graph and start it, in a process that has PyFlink. `build` in the folder's job.py does it."""
        importlib.import_module(f"{self.package}.job").build(submission)

    def submitted(self, settings: Settings, name: str, id: str, new: bool, report: Report) -> None:
        """The last step of `submit`, once the job runs."""

    def status(self, settings: Settings, name: str) -> dict[str, Any] | None:
        """What the job last published about itself."""
        return None

    def counter(self, settings: Settings, name: str) -> Callable[[bytes | None], int] | None:
        """What counts the records in a message of its input. None if each message is one."""
        return None

    def joins_collection(self, settings: Settings, name: str) -> bool:
        """Whether this model may share its name with a collection, and is then dropped with it."""
        return False

    def drop(self, settings: Settings, name: str) -> None:
        """Delete what it keeps for this name, apart from its topics and checkpoints."""
        from mediastorm.runtime.model_files import ModelFiles

        model = ModelFiles(self.name).path(settings, name)
        model.with_suffix(".html").unlink(missing_ok=True)  # its report
        model.unlink(missing_ok=True)


def create_topics(settings: Settings, topics: Mapping[str, str], read: Sequence[str], wide: Collection[str]) -> str:
    """All but the `wide` kinds get one partition. Returns the ids of those `read`, to which saved offsets belong."""
    from mediastorm.io.kafka.client import Topics

    if settings.embedded:
        raise UsageError(f"this needs Kafka, and {settings.path} names no cluster; run `mediastorm up` first")
    with Topics(settings) as admin:
        admin.ensure({topic: settings.partitions if kind in wide else 1 for kind, topic in topics.items()})
        for kind in read:
            admin.use_broker_time(topics[kind])
        return " ".join(admin.describe(topics[kind])[0] for kind in read)
