"""Notice that Kafka has lost the tail of an input partition, whose offsets it will now give to other messages."""

from kafka import TopicPartition

from mediastorm.index.offsets.inputs import input_topics, place_of
from mediastorm.index.storage.collection import StoredCollection
from mediastorm.index.storage.manifest import Manifest
from mediastorm.index.storage.refusals import Refused, message_place, put_refusals
from mediastorm.io.kafka.log import Log
from mediastorm.records.answers import Refusal
from mediastorm.records.watermarks import Watermark

_REASON = (
    "lost: Kafka's log lost its tail, as after a power cut or an unclean election. What had been indexed stays, and "
    "what follows is indexed, but other messages that it had acknowledged just before may be gone; send those again"
)


def audit(stored: StoredCollection, log: Log, doubted_only: bool = False) -> Manifest:
    """A manifest whose offsets are those of today's log. `doubted_only` leaves out partitions that had no pause."""
    while True:
        manifest = stored.manifest()
        inputs = [one for one in input_topics(stored, manifest) if not one.number or log.topics.describe(one.topic)[1]]
        streams = {
            place: (partition, watermark)
            for partition in manifest.through(manifest.topic_epoch)
            if len((watermark := manifest.watermarks[f"{manifest.topic_epoch}:{partition}"]).witnesses) > doubted_only
            and (place := place_of(inputs, partition))
        }
        lost = log.divergences({place: watermark.witnesses for place, (_, watermark) in streams.items()})
        for place, (offset, witness) in lost.items():
            _rewind(stored, place, manifest.topic_epoch, streams[place][0], offset, witness)
        if not lost:
            _forget_confirmed(stored, manifest.topic_epoch, dict(streams.values()))
            return manifest


def _rewind(
    stored: StoredCollection, where: TopicPartition, epoch: int, partition: int, offset: int, witness: list[int]
) -> None:
    def rewind(manifest: Manifest) -> None:
        watermark = manifest.watermarks.get(stream := f"{epoch}:{partition}")
        if watermark and witness in watermark.witnesses:  # or another reader has noticed too
            watermark.witnesses.remove(witness)
            watermark.rewind(offset, witness[1])
            if stream in manifest.updated:
                manifest.updated[stream] = min(manifest.updated[stream], [offset - 1, 2**32])

    topic, number = where
    place = message_place(epoch, partition, offset).replace("/topic/", "/truncated/")
    put_refusals(stored, [Refused(place, [Refusal(f"{topic} partition {number} from offset {offset}", _REASON)])])
    stored.commit(rewind)


def _forget_confirmed(stored: StoredCollection, epoch: int, checked: dict[int, Watermark]) -> None:
    """The witness of each partition's highest offset now vouches for the others."""
    confirmed = {f"{epoch}:{partition}": sorted(one.witnesses)[:-1] for partition, one in checked.items()}

    def forget(manifest: Manifest) -> None:
        for stream in confirmed.keys() & manifest.watermarks.keys():
            held = manifest.watermarks[stream].witnesses
            held[:] = [one for one in held if one not in confirmed[stream] or one == max(held)]

    if any(confirmed.values()):
        stored.commit(forget)
