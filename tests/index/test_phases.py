"""The four phases on a batch of messages, without Flink."""

import numpy as np

from mediastorm.index import phases
from mediastorm.index.stamped_messages import StampedMessages
from mediastorm.records.messages import Message, Messages
from mediastorm.records.parsing.encoding import encode_message
from mediastorm.records.parsing.objects import check_objects


def test_a_batch_that_unpacks_to_too_much_is_written_in_parts_and_the_last_offset_still_wins(home, monkeypatch):
    monkeypatch.setattr(phases, "_PASSED_BYTES", 1)
    collection = home.create("c", 2)
    stored = home.catalog.open("c")
    writes = [[{"id": id, "vector": [offset, 0]} for id in ("all", f"own-{offset}")] for offset in range(5)]
    payloads = [encode_message(check_objects(some, stored.spec, str)[0], stored.spec) for some in writes]
    batch = Messages.of([Message(payload, 0, offset, 1000) for offset, payload in enumerate(payloads)])
    assert phases.write_messages(stored, "topic", StampedMessages.as_they_are(batch, 1)).new_rows == 2
    assert (collection.info()["count"], stored.manifest().through(1)) == (6, {0: 4})
    assert collection.search(np.array([4, 0]), k=2).ids[0].tolist() == ["all", "own-4"]
