"""`attach`: a collection reads the user's own topics, as the settings map them."""

from dataclasses import asdict
from typing import Any

from kafka import TopicPartition

from mediastorm.api.handle import HomeLike
from mediastorm.errors import InputError, UsageError
from mediastorm.index.offsets.inputs import InputTopic
from mediastorm.index.offsets.topics import attach_topic, bind_topics, detach_topic
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.io.kafka.log import Log
from mediastorm.io.kafka.translation import Translator, kind_of
from mediastorm.progress import Progress
from mediastorm.records.messages import Message
from mediastorm.records.spec import Spec
from mediastorm.runtime.jobs import Jobs
from mediastorm.runtime.registry import ingest_jobs
from mediastorm.settings import Settings
from mediastorm.topic_mapping import TopicMapping


def attach(home: HomeLike, name: str, remove: str | None, progress: Progress) -> dict[str, Any]:
    """Returns the topics that it reads now, and `notes` on what the newest message of each shows to be amiss."""
    settings, stored, notes = home.settings, home.catalog.open(name), list[str]()
    if settings.embedded:
        raise UsageError(f"topics are read by jobs on a cluster, and {settings.path} names none; run `mediastorm up`")
    names = {name, *(alias for alias, target in home.aliases().items() if target == name)}
    mappings = [] if remove else [one for one in settings.topics if one.collection in names]
    if not mappings and not remove:
        raise UsageError(f'{settings.path} maps no topic to {name}; add [topics.TOPIC] with collection = "{name}"')
    for mapping in mappings:
        if fault := _fault(mapping, stored.spec, settings) or _repeated(mapping, mappings):
            raise UsageError(f"{settings.path}, for the topic {mapping.topic}: {fault}")
    with Log(settings) as log:
        bind_topics(settings, stored, log.topics)
        if remove:
            detach_topic(stored, remove)
        for mapping in mappings:
            read = InputTopic(mapping.topic, kind_of(mapping, stored.spec), mapping=asdict(mapping))
            notes += _try_on_newest(log, read, Translator(settings, stored.spec, read.kind, read.mapping))
            ends = log.topics.offsets(read.topic, earliest=False)
            attach_topic(stored, log, read, ends if mapping.start == "latest" else {})
    restart_ingest(home, stored, progress, start=not remove)
    return {"name": name, "topics": [one["topic"] for one in stored.manifest().attached], "notes": notes}


def restart_ingest(home: HomeLike, stored: StoredCollection, progress: Progress, start: bool = True) -> None:
    """A job learns its topics when it starts. These keep nothing but their offsets, which the manifest has too."""
    jobs = Jobs(home.settings)
    for job in ingest_jobs(stored.spec.of_photos):
        running = [jobs.flink.parallelism(one.id) for one, _ in jobs.running(stored.name, job.name)]
        jobs.cancel(stored.name, job.name)
        if start or running:
            home.submit(job.name, stored.name, max({*running} - {home.settings.parallelism}, default=None), progress)


def _fault(mapping: TopicMapping, spec: Spec, settings: Settings) -> str | None:
    if mapping.topic.startswith("mediastorm."):
        return "that is one of mediastorm's own topics, which need no mapping"
    if (mapping.image or mapping.path) and not spec.of_photos:
        return f"the collection holds {spec.contents}, not photos; map {'text' if spec.of_texts else 'vector'} instead"
    if mapping.text and not spec.of_texts:
        return f"the collection holds {spec.contents}, not texts; to keep the text, put it among the tags"
    if (mapping.envelope == "s3" or mapping.path_prefix.startswith("s3:")) and not settings.s3_prefixes:
        return 'its objects would all be refused; allow them, as in s3_prefixes = ["s3://bucket/uploads/"]'
    if mapping.envelope == "s3" and spec.versioned and spec.of_photos:
        return "S3's events have no version, which the collection needs; create one without --versioned"
    if bool(mapping.version) != spec.versioned and (mapping.version or mapping.content):
        return f"the collection has {'versions; map that field too' if spec.versioned else 'no versions; leave it out'}"
    return None


def _repeated(mapping: TopicMapping, mappings: list[TopicMapping]) -> str | None:
    return (
        "it is mapped to this collection twice; keep one"
        if [one.topic for one in mappings].count(mapping.topic) > 1
        else None
    )


def _try_on_newest(log: Log, read: InputTopic, translator: Translator) -> list[str]:
    """A field may be optional, and an old message broken, so neither stops the attaching."""
    firsts, ends = (log.topics.offsets(read.topic, earliest=earliest) for earliest in (True, False))
    for number in (number for number, end in ends.items() if end > firsts[number]):
        place = TopicPartition(read.topic, number)
        recent = range(max(firsts[number], ends[number] - 8), log.stable_end(place))
        for entry in [entry for entries in log.read(place, recent) for entry in entries if entry.value][-1:]:
            source = f"{read.topic} partition {number} offset {entry.offset}"
            try:
                absent = translator.absent_fields(Message(entry.value, number, 0, 0, entry.key, False, entry.headers))
            except InputError as error:
                return [f"{source} will be refused: {error}"]
            return [f"{source} has no field {field!r}; check that name in the settings" for field in absent]
    return []
