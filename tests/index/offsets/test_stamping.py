"""The times that messages are given along a partition, and the watermark when Kafka's log is cut."""

import time

from hypothesis import given
from hypothesis import strategies as st

import mediastorm
from mediastorm.index.offsets.inputs import InputTopic
from mediastorm.index.offsets.stamping import Stamper
from mediastorm.records.messages import Message, Messages
from mediastorm.records.watermarks import WHOLE, Watermark, thinned


def test_a_witness_is_kept_before_a_pause_and_before_offsets_go_back():
    steady, resumed, reused = [[n, 100 * n] for n in range(50)], [[50, 9000], [51, 9001]], [[40, 9500], [41, 9501]]
    assert thinned(reused + resumed + steady) == [[49, 4900], [51, 9001], [41, 9501]]


def test_rewinding_forgets_published_and_pending_offsets_alike():
    progress = Watermark(20, {"0/2": [[22, 30]], "1/2": [[21, 21], [28, 40]]}, [[15, 100], [40, 5000]])
    progress.rewind(25, 5000)
    assert progress == Watermark(20, {"0/2": [[22, 24]], "1/2": [[21, 21]]}, [[15, 100], [24, 5000]])
    progress.rewind(10, 100)
    assert progress == Watermark(9, {}, [[9, 100]])


@given(st.lists(st.tuples(st.integers(-(10**7), 10**7), st.booleans()), min_size=2, max_size=12), st.data())
def test_times_never_fall_along_a_partition_and_no_replay_raises_one(tmp_path_factory, clocks, data):
    now = int(time.time() * 1000)
    with mediastorm.open(tmp_path_factory.mktemp("home")) as home:
        home.create("c", 2)
        stored = home.catalog.open("c")

        def stamps(start):
            stamper, times = Stamper(stored, 1, InputTopic.own("c", "records"), None), []
            while start < len(clocks):
                stop = data.draw(st.integers(start + 1, len(clocks)))
                batch = [Message(b"", 0, n, now + clocks[n][0], None, clocks[n][1]) for n in range(start, stop)]
                times, start = times + stamper.stamp(Messages.of(batch)).times.tolist(), stop
            return times

        first = stamps(0)
        assert first == sorted(first)
        assert min(first) >= now - 10**7
        published = data.draw(st.integers(1, len(clocks)))
        stored.commit(
            lambda manifest: manifest.watermarks.setdefault("1:0", Watermark()).add(WHOLE, [[0, published - 1]])
        )
        start = data.draw(st.integers(0, published))
        again = stamps(start)
        assert all(new <= old for new, old in zip(again, first[start:published], strict=False))
        final = [*first[:published], *map(max, again[published - start :], first[published:])]
        assert final == sorted(final)
