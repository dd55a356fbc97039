"""The intake and the controller, on a simulated clock."""

import base64
import collections
import heapq

import numpy as np
import orjson
import pytest

from mediastorm.recognize.algorithm.control import Controller, Reading
from mediastorm.recognize.pipeline.intake import NOT_LET_IN, FrameIntake
from support.pictures import encoded, noise

JPEG = encoded(noise(8, 8), "JPEG")


def message(**fields):
    return orjson.dumps({"stream": "a", "image": base64.b64encode(JPEG).decode()} | fields)


def simulate(arrivals, seconds, bound=1.0):
    """One worker behind an intake. `arrivals` are (time, stream); `seconds(now)` is a frame's work.

    Gives each frame's (status, latency), by its place in `arrivals`.
    """
    now, free, fates = 0.0, 0.0, {}
    intake, agenda = (
        FrameIntake(bound, lambda: now),
        [(when, number, None) for number, (when, _) in enumerate(arrivals)],
    )
    while agenda:
        now, number, sequence = heapq.heappop(agenda)
        payload = message(stream=arrivals[number][1], frame=number)
        for packet in intake.offer(payload, None, "", 0, now) if sequence is None else intake.done(sequence):
            assert packet.frame.number not in fates
            if packet.sequence != NOT_LET_IN:
                if bound and free > packet.arrived + bound:  # as a worker would find
                    packet = packet.failed("dropped", "its time ran out")
                else:
                    free = max(free, now) + seconds(now)
                heapq.heappush(agenda, (free + 0.05, packet.frame.number, packet.sequence))
            fates[packet.frame.number] = packet.status, free + 0.05 - packet.arrived
    return [fates[number] for number in range(len(arrivals))]


def latencies(fates):
    return [latency for status, latency in fates if status == "processed"]


def test_at_three_times_capacity_the_intake_keeps_the_bound_and_the_worker_busy():
    arrivals = [(number / 30, "ab"[number % 3 == 0]) for number in range(900)]
    random = np.random.default_rng(0)
    fates = simulate(arrivals, lambda _: random.uniform(0.05, 0.15))
    assert max(latencies(fates)) < 1
    assert len(latencies(fates)) > 0.9 * 300
    shares = collections.Counter(
        one[1] for one, (status, _) in zip(arrivals, fates, strict=True) if status == "processed"
    )
    assert shares["b"] > 0.8 * shares["a"], "the slower stream gets its turn"
    assert latencies(simulate(arrivals, lambda _: 0.1, bound=None))[-1] > 55


def test_nothing_is_dropped_below_capacity_and_a_burst_keeps_its_newest():
    assert len(latencies(simulate([(number / 9, "a") for number in range(200)], lambda _: 0.1))) == 200
    burst = simulate([(number / 1000, "a") for number in range(50)], lambda _: 0.1)
    assert burst[-1][0] == "processed"
    assert len(latencies(burst)) < 10


def test_the_intake_follows_frames_that_grow_dearer():
    fates = simulate([(number / 30, "a") for number in range(600)], lambda now: 0.04 if now < 10 else 0.3)
    assert len(latencies(fates[:290])) > 230
    assert max(latencies(fates[450:])) < 1


def offer(intake, payload, key=None, arrived=0.0):
    return list(intake.offer(payload, key, "frames offset 7", 7, arrived))


def test_late_and_repeated_frames_are_dropped_but_a_stream_may_skip_or_begin_again():
    intake = FrameIntake(None)
    sent = [(0, 1.0, 0), (5, 1.5, 0), (3, 1.3, 0), (5, 1.5, 0), (6, 1.6, 0), (0, 2.0, 0), (1, 2.1, 0), (0, 0.0, 9)]
    fates = [offer(intake, message(frame=frame, time=time), arrived=at)[0].status for frame, time, at in sent]
    assert [at for at, status in enumerate(fates) if status == "dropped"] == [2, 3]


def test_a_bare_image_takes_its_stream_from_the_key_and_its_number_from_the_offset():
    (packet,) = offer(FrameIntake(None), JPEG, b"door", 3.0)
    assert (packet.frame.stream, packet.frame.number, packet.frame.time, packet.value.shape) == (
        "door",
        7,
        3,
        (8, 8, 3),
    )


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (None, "empty"),
        (b"hello", "not an image"),
        (JPEG[:-40], "truncated or damaged"),
        (JPEG[:30], "truncated or damaged"),
        (encoded(noise(8, 8), "GIF"), "send frames as JPEG or PNG"),
        (encoded(np.zeros((3000, 4000), np.uint8), compress_level=1), "4,000 x 3,000 pixels"),
        (b'{"frame": 1', "not valid JSON"),
        (message(image=None), "no image"),
        (message(image="é"), "not base64"),
        (message(frame=-1), "its frame is -1"),
        (message(time=1.7e12), "not milliseconds"),
        (message(stream=["a"]), "its stream is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused_and_leaves_no_gap_in_the_order(payload, reason):
    intake = FrameIntake(1, lambda: 0)
    (packet,) = offer(intake, payload)
    assert (packet.status, packet.sequence, packet.source) == ("refused", NOT_LET_IN, "frames offset 7")
    assert reason in packet.reason
    assert offer(intake, message(frame=8))[0].sequence == 0


def control(offered, minutes, costs=None, most=8, cores=64, slots=16):
    """A job whose stages take `costs` seconds a frame, offered `offered(time)` frames a second."""
    costs = costs or {"sift": 0.1, "match": 0.02}
    controller, workers, log = Controller(dict.fromkeys(costs, (1, most)), 10), dict.fromkeys(costs, 1), []
    totals, random = collections.Counter(), np.random.default_rng(0)
    for now in range(minutes * 60):
        came, slowed = offered(now) * random.uniform(0.8, 1.2), max(1, workers["sift"] / cores)
        done = min(came, *(workers[stage] / (cost * slowed) for stage, cost in costs.items()))
        totals.update({stage: done * cost * slowed for stage, cost in costs.items()}, came=came, done=done)
        busy = {stage: totals[stage] for stage in costs}
        reading = Reading(now, totals["came"], totals["done"], totals["came"] - totals["done"], busy, {})
        if decision := controller.see(reading, workers, slots):
            log.append(decision)
            if decision.parallelism != workers:
                workers, totals = decision.parallelism, collections.Counter()
                controller.restart()
    return log


def test_it_raises_the_stage_that_needs_it_and_lowers_it_when_the_load_goes():
    raised, lowered = control(lambda now: 25 if now < 120 else 4, 10)
    assert (raised.action, raised.parallelism) == ("raise", {"sift": 4, "match": 1})
    assert "sift takes 100 ms a frame" in raised.reason
    assert (lowered.action, lowered.parallelism) == ("lower", {"sift": 1, "match": 1})


@pytest.mark.parametrize("rate", [1, 4.9, 5.1, 9.5, 10, 10.6, 14, 20.5, 33, 52, 79])
def test_no_steady_load_makes_it_swing(rate):
    assert "lower" not in [decision.action for decision in control(lambda _: rate, 30)]


def test_a_load_that_comes_and_goes_is_waited_out():
    early, late = (len(control(lambda now: 25 if now // 100 % 2 else 2, minutes)) for minutes in (20, 120))
    assert 0 < early == late < 10, "it stops changing, where following the load would take 72 changes"


@pytest.mark.parametrize(
    ("limit", "why"),
    [({"most": 2}, "the most workers"), ({"slots": 2}, "no free slot"), ({"cores": 1}, "gained nothing")],
)
def test_it_drops_only_when_it_cannot_raise_and_says_so_once(limit, why):
    log = control(lambda now: 30 if now < 200 else 8, 5, {"sift": 0.1}, **{"most": 64} | limit)
    assert [decision.action for decision in log] == ["raise", "drop", "keep"]
    assert why in log[1].reason


def test_back_pressure_alone_raises_a_stage():
    controller, workers = Controller({"sift": (1, 4)}, 10), {"sift": 1}
    controller.see(Reading(0, 0, 0, 0, {"sift": 0}, {"sift": 0.9}), workers, 4)
    assert controller.see(Reading(10, 100, 100, 0, {"sift": 10}, {"sift": 0.9}), workers, 4).parallelism == {"sift": 2}
