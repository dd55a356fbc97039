"""Templates, stages and adapters, in one process."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mediastorm.errors import UsageError
from mediastorm.recognize.algorithm.tiles import cut_tiles
from mediastorm.recognize.pipeline.host import Inbox
from mediastorm.recognize.pipeline.local import LocalPipeline
from mediastorm.recognize.pipeline.packets import Packet, decode_packet, encode_packet
from mediastorm.recognize.pipeline.stage import Frame
from mediastorm.recognize.pipeline.template import parse_template
from mediastorm.settings import Settings
from support.video import backdrop, write_video

STAGES = """
def same(value, frame):
    return value

def core_sum(pixels, frame):
    left, top, right, bottom = frame.tile.core
    x, y = frame.tile.left, frame.tile.top
    return int(pixels[top - y : bottom - y, left - x : right - x].sum())

def report(value, frame, fail_at=None):
    if frame.number == fail_at:
        raise KeyError("no such thing")
    return [{"value": value}]

def odd(value, frame, what):
    return {"set": {1}, "number": 3, "outline": [{"outline": [1, 2]}]}[what]

def whole(value, frame):
    return {"outline": [[-0.5, -0.5], [frame.width - 0.5, frame.height - 0.5]]}

def bands(pixels, frame):
    return [] if frame.number == 3 else [pixels[at :: frame.number + 1] for at in range(frame.number + 1)]

def total(value, frame):
    return int(value.sum() if hasattr(value, "shape") else sum(value))

class Who:
    def open(self, worker):
        self.worker = worker

    def __call__(self, value, frame):
        return [self.worker.index, self.worker.shard, self.worker.shards]

class Sticky(Who):
    sticky = True
"""
PIXELS = np.random.default_rng(0).integers(0, 256, (45, 70, 3), np.uint8)


@pytest.fixture
def template(tmp_path):
    (tmp_path / "own.py").write_text(STAGES)

    def parse(*stages, **top):
        text = "\n".join(f"stages.{stage}" for stage in stages)
        text = re.sub("(run|split|merge) = '", r"\g<0>own.py:", text)
        return parse_template(tomllib.loads(text) | top, tmp_path / "pipeline.toml")

    return parse


def run(template, streams="aaaa", pixels=PIXELS, **options):
    with LocalPipeline(template, Settings(template.folder), **options) as pipeline:
        return [pipeline.process(pixels, stream, number, number / 10) for number, stream in enumerate(streams)]


def values(results):
    return [event["value"] for result in results for event in result.events]


def test_round_robin_deals_frames_in_turn_and_a_sticky_stage_keeps_its_stream(template):
    dealt = template("a = {run = 'Who', via = 'round-robin', parallelism = 3}", "b = {run = 'report'}")
    assert values(run(dealt)) == [[index, 0, 1] for index in (0, 1, 2, 0)]
    stuck = template("a = {run = 'Sticky', via = 'round-robin', parallelism = 2}", "b = {run = 'report'}")
    workers = [index for index, *_ in values(run(stuck, "adadad"))]
    assert workers in ([0, 1] * 3, [1, 0] * 3)


def test_merge_gets_every_copy_tile_and_branch_in_order(template):
    wired = template(
        "copies = {run = 'Who', via = 'duplicate', parallelism = 2}",
        "tiles = {run = 'core_sum', from = 'frames', via = 'tiles', tiles = [2, 1], overlap = 9, parallelism = 3}",
        "both = {run = 'report', from = ['tiles', 'copies'], via = 'merge', parallelism = 2}",
    )
    assert values(run(wired)) == [[PIXELS[:, :35].sum(), PIXELS[:, 35:].sum(), [0, 0, 2], [1, 1, 2]]] * 4


def test_the_users_adapters_split_a_frame_into_any_number_of_parts_and_merge_them(template):
    split = "a = {run = 'total', via = 'split', split = 'bands', parallelism = 2}"
    results = run(template(split, "b = {run = 'report', via = 'merge', merge = 'total'}"))
    assert values(results) == [PIXELS.sum()] * 3
    assert "give a list of 1 to" in results[3].packet.reason
    for stage, message in {"via = 'split'": "go together", "merge = 'total'": "in parts"}.items():
        with pytest.raises(UsageError, match=message):
            template(f"a = {{run = 'same', {stage}}}")


@given(st.integers(1, 90), st.integers(1, 90), st.integers(1, 8), st.integers(1, 8), st.integers(0, 40))
def test_every_place_belongs_to_one_tile_that_shows_it(rows, cols, across, down, overlap):
    pixels = np.arange(rows * cols).reshape(rows, cols)
    places = np.stack(np.divmod(pixels.ravel(), cols)[::-1], axis=1)
    owned = []
    for tile, part in cut_tiles(pixels, across, down, overlap):
        x, y = places[tile.owns(places + 0.3)].T
        owned += part[y - tile.top, x - tile.left].tolist()
    assert sorted(owned) == pixels.ravel().tolist()


def test_a_stage_that_fails_costs_only_its_frame_unless_debugging(template):
    failing = template(
        "a = {run = 'core_sum', via = 'tiles'}",
        "b = {run = 'report', options = {fail_at = 1}}",
        "c = {run = 'report', via = 'order'}",
    )
    results = run(failing)
    assert [result.packet.status for result in results] == ["processed", "refused", "processed", "processed"]
    assert results[1].packet.reason == "the stage b failed (KeyError: 'no such thing')"
    with pytest.raises(KeyError, match="in the stage b, at a frame 1"):
        run(failing, strict=True)


@pytest.mark.parametrize(("what", "reason"), [("set", "gave a set"), ("number", "no events"), ("outline", "outline")])
def test_a_value_that_is_no_event_refuses_the_frame(template, what, reason):
    (result,) = run(template(f"a = {{run = 'odd', options = {{what = '{what}'}}}}"), "a")
    assert result.packet.status == "refused"
    assert reason in result.packet.reason


def test_a_large_frame_is_reduced_and_its_outlines_are_in_its_own_pixels(template):
    (result,) = run(template("a = {run = 'whole'}"), "a", np.zeros((1080, 1920, 3), np.uint8))
    assert result.packet.frame.width == 960
    assert result.events == [{"stream": "a", "frame": 0, "time": 0, "type": "a", "outline": [[0, 0], [1920, 1080]]}]


def test_values_survive_the_way_between_workers():
    value = {"a": [PIXELS[::2, ::-1], np.empty((0, 4), "f4"), np.array(2.5)], "b": (b"\0\xff", "é", np.int8(3), np.inf)}
    back = decode_packet(encode_packet(Packet(1, 2.0, Frame("s", 3, 4.0), value=value))).value
    assert back["b"] == [b"\0\xff", "é", 3, np.inf]
    for got, sent in zip(back["a"], value["a"], strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (["a = {run = 'same', from = 'b'}", "b = {run = 'same'}"], "has a cycle, (a > b > a|b > a > b)"),
        (["a = {run = 'same', from = 'a'}"], "has a cycle, a > a"),
        (["grey = {}", "sift = {from = 'gray'}"], "no stage 'gray' to read from; did you mean 'grey'"),
        (["sifft = {}"], "there is no stage 'sifft'; did you mean 'sift'"),
        (["a = {run = 'missing'}"], "own.py:missing cannot be loaded"),
        (["a = {run = 'report', options = {fail = 1}}"], "unexpected keyword argument 'fail'"),
        (["match_gallery = {}"], "missing a required argument: 'gallery'"),
        (["grey = {via = 'merge'}"], "nothing to merge"),
        (["grey = {via = 'tile'}"], "via is 'tile'; it must be one of"),
        (["grey = {parallelism = 2}"], "shares the workers"),
        (["grey = {via = 'tiles', parallelism = [3, 2]}"], r"\[LEAST, MOST\]"),
        (["grey = {via = 'tiles'}", "sift = {via = 'duplicate'}"], "in parts already"),
        (["grey = {via = 'round-robin'}", "sift = {from = ['grey', 'frames']}"], "several stages"),
        (["shrink = {via = 'round-robin', parallelism = [1, 2]}", "motion = {}"], "may overtake"),
        (["grey = {latency = 1}"], "move it above the first heading"),
        (["events = {run = 'same'}"], "cannot name a stage"),
        ([], "has 0 stages"),
    ],
)
def test_a_bad_template_is_refused_with_its_place(template, stages, message):
    with pytest.raises(UsageError, match=f"pipeline.toml.*{message}"):
        template(*stages)


def tile(sequence, part, arrived=0.0):
    return Packet(sequence, arrived, Frame("s", sequence, 0), stage="a", part=part, parts=2, value=part)


@pytest.fixture
def inbox(template):
    return Inbox(template("a = {run = 'same', via = 'tiles', tiles = [2, 1]}", latency=1), "events")


def fates(packets):
    return [(packet.sequence, packet.status) for packet in packets]


@pytest.mark.parametrize("seed", range(5))
def test_frames_leave_in_order_however_their_parts_come(inbox, seed):
    parts = [tile(sequence, part) for sequence in range(8) for part in range(2)]
    out = [ready for at in np.random.default_rng(seed).permutation(16) for ready in inbox.take([parts[at]], 0.1)]
    assert fates(out) == [(sequence, "processed") for sequence in range(8)]
    assert all([part.value for part in whole.value] == [0, 1] for whole in out)
    assert inbox.due() is None


def test_a_lost_tile_holds_up_no_later_frame_beyond_the_bound_and_is_counted_once(inbox):
    assert inbox.take([tile(0, 0, arrived=10), tile(1, 0, 10.05), tile(1, 1, 10.05)], 10.2) == []
    assert 10.2 < inbox.due() < 11.05
    assert fates(inbox.take([], inbox.due() + 1e-6)) == [(1, "processed")]
    assert fates(inbox.take([], inbox.due())) == [(0, "dropped")]
    assert inbox.take([tile(0, 1, arrived=10)], 12) == []
    assert inbox.due() is None


def test_the_guides_own_stage_runs_as_printed(tmp_path, cli):
    guide = (Path(__file__).parents[2] / "docs/jobs/recognize.md").read_text()
    blocks = dict(re.findall(r"```\w+\n# (glare\.\w+)\n(.*?)```", guide, re.DOTALL))
    for name, text in blocks.items():
        (tmp_path / name).write_text(text)
    assert sum(text.count("\n") for text in blocks.values()) < 30
    frames = [backdrop() // 2 for _ in range(3)]
    frames[1][:150, 200:] = 255
    ran = cli("recognize", write_video(tmp_path / "a.avi", frames), "--template", tmp_path / "glare.toml", "--json")
    assert [(event["frame"], event["type"]) for event in ran.lines[:-1]] == [(1, "glare")]
    assert ran.lines[0]["share"] == pytest.approx(0.25, abs=0.02)
