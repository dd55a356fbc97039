"""The nodes and the tuner, without Flink, and the commands."""

import collections
import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

import mediastorm
from mediastorm.errors import InputError, UsageError
from mediastorm.filter.algorithm import simulator
from mediastorm.filter.algorithm.meters import Rates
from mediastorm.filter.control import parse_control
from mediastorm.filter.items import read_messages
from mediastorm.filter.nodes import StageNode
from mediastorm.filter.replay import Replay
from mediastorm.filter.tuner import Tuner
from mediastorm.records.messages import Message, Messages
from mediastorm.records.parsing.messages import parse_message

PEAR, LEEK = [2.5, -0.5, 0], [-1, 0, 0]


def read(chain, *records, arrived=0.0):
    message = Message(json.dumps(records).encode(), 0, 0, int(1000 * arrived))
    (parsed,) = read_messages(chain, "here", Messages.of([message]), None)
    return parsed


def test_under_overload_tuning_beats_fixed_points_and_every_item_is_counted(shop):
    chain = shop.train("interval = 0.1", 'capacity = [30, 10]\nclassifier = "linear"')
    path, wanted = shop.table("stream.csv", 6000, seed=1)
    worth, shed = [], []
    for pins in ({stage.name: stage.start for stage in chain.stages}, {}):
        decisions, run = shop.run(path, rate=200, pins=pins)
        counts = collections.Counter(each["outcome"] for each in decisions)
        assert counts == +collections.Counter({key: run.summary[key] for key in ("accepted", "rejected", "shed")})
        assert len({each["source"] for each in decisions}) == len(decisions) == run.summary["read"] == 6000
        late = decisions[-2000:]
        worth.append(sum(1 if each["id"] in wanted else -1 for each in late if each["outcome"] == "accepted"))
        shed.append(sum(each["outcome"] == "shed" for each in late))
    assert worth[1] > worth[0] > 0
    assert shed[1] < shed[0] / 5
    assert run.summary["baseline"]["not-apple"]["routes"][0][0] == pytest.approx(0.75, abs=0.1)


def test_a_swamped_stage_is_relieved_within_a_few_intervals_unless_nothing_can_be_tightened(shop):
    chain = shop.train("interval = 0.1", 'capacity = 20\nclassifier = "linear"')
    path, _ = shop.table("stream.csv", 160, seed=1)
    tuned, pinned = (shop.run(path, rate=200, pins=pins)[1].summary for pins in ({}, {"fruit": chain.stages[0].start}))
    assert tuned["interval"] < 8
    assert tuned["nodes"][1]["load"] < 2 < 4 < pinned["nodes"][1]["load"]
    assert pinned["utility"] > 0


def test_streams_have_their_own_points_and_deletes_pass_unjudged(shop):
    chain = shop.train("streams = { shop = 2, web = 1 }\nversioned = true")
    records = [
        {"id": "a", "vector": PEAR, "version": 1, "stream": "web"},
        {"id": "a", "delete": True, "version": 2},
        {"id": "b", "vectors": [PEAR, PEAR], "version": 1},
        {"id": "c", "vector": PEAR, "version": 1, "stream": "tv"},
        {"id": "d", "vector": [1], "version": 1},
    ]
    with Replay(chain, {}) as replay:
        outcomes = list(replay.feed(*read(chain, *records)))
    passed = [parse_message(batch.message(chain), chain.spec, "")[0] for each in outcomes for batch in each.accepted]
    rows = [(row["id"], row["version"], row["count"]) for each in passed for row in each.table.to_pylist()]
    assert rows == [("a", 1, 1), ("a", 2, 0), ("b", 1, 2)]
    assert [each["stream"] for outcome in outcomes for each in outcome.decisions] == ["web", "shop", "shop"]
    assert {each.id for outcome in outcomes for each in outcome.refusals} == {"c", "d"}
    assert replay.tuner.counts == {"read": 5, "accepted": 3, "rejected": 0, "shed": 0, "refused": 2}
    assert np.shape(replay.tuner.status()["baseline"]["fruit"]["points"]) == (1, 2)


def test_an_item_too_old_for_the_deadline_is_shed_but_not_for_the_jobs_downtime(shop):
    chain, now = shop.train("deadline = 2"), [1000.0]
    node = StageNode(chain, 0, 0, lambda: now[0])
    (batch,), _ = read(chain, {"id": "a", "vector": LEEK}, {"id": "b", "delete": True}, arrived=0)
    (first,) = node.classify(batch).decisions
    assert (first["outcome"], first["point"], first["delay"]) == ("rejected", chain.stages[0].start, 1000)
    now[0] += 2
    outcome = node.classify(batch)
    assert [(each["outcome"], each["score"]) for each in outcome.decisions] == [("shed", None)]
    assert outcome.onward[0][1].ids == ["b"]
    assert outcome.note["report"]["late"] == 0.5


def test_the_arrival_rate_is_smoothed_but_a_storm_after_a_quiet_hour_shows_at_once():
    rates = Rates(1)
    steady = [rates.update(np.array([count]), 1)[0] for count in [80, 120] * 10]
    assert 95 < min(steady[10:]) < max(steady[10:]) < 105
    assert rates.update(np.array([20]), 3600)[0] < 1
    assert rates.update(np.array([100]), 1)[0] == 100


def test_a_restored_tuner_and_node_go_on_as_they_would_have(shop):
    chain = shop.train("interval = 0.1")
    (batch,), _ = read(chain, *({"id": str(at), "vector": [at / 9, 0, 0]} for at in range(30)))

    def interval(tuner, stage_nodes, now):
        for node in stage_nodes:
            tuner.note(node.control(sent[-1]).note, now)
            node.classify(batch)
        return dict(tuner.note({"arrivals": [30]}, now + 0.2))["control"]

    tuner, stage_nodes = Tuner(chain), [StageNode(chain, stage, 0, live=False) for stage in (0, 1)]
    sent = [dict(tuner.control(b'{"stage": "not-apple", "point": 0.3}', 0))["control"]]
    stage_nodes[1].control(b'{"stage": "not-apple", "point": 0.3}')
    for now in range(12):
        sent.append(interval(tuner, stage_nodes, now))
    twin, twins = Tuner(chain, tuner.saved()), [StageNode(chain, stage, 0, live=False) for stage in (0, 1)]
    for node, restored in zip(stage_nodes, twins, strict=True):
        restored.restore(node.saved())
    assert dict(twin.note({}, 12)) == {"control": sent[-1]}
    for now in range(12, 24):
        following = interval(tuner, stage_nodes, now)
        assert interval(twin, twins, now) == following
        sent.append(following)
    assert len({json.loads(each)["stages"]["fruit"]["points"][0][0] for each in sent[12:]}) > 3


def test_bad_control_messages_are_refused_and_change_nothing(shop):
    chain = shop.train()
    node, points = StageNode(chain, 0, 0), json.loads(dict(Tuner(chain).note({}, 0))["control"])
    wrong = [{"stage": "fruit", "point": value} for value in (2, -1, True, "0.1", None, [0.1])]
    wrong += [{"stage": ["fruit"], "point": 0.1}, {"stage": "fruit"}, [], points | {"interval": None}]
    wrong += [points | {"stages": points["stages"] | {"fruit": {"points": [[None]], "routes": [[1]]}}}]
    before = node.saved()
    for payload in [None, b"\xff", b" " * 2**19, *(json.dumps(each).encode() for each in wrong)]:
        with pytest.raises(InputError):
            parse_control(chain, payload)
        node.control(payload)
    node.control(json.dumps(points | {"model": "an earlier one"}).encode())
    assert node.saved() == before


def test_the_manuals_example(shop, cli, monkeypatch):
    monkeypatch.chdir(shop.folder)
    page = (Path(__file__).parents[2] / "docs/jobs/filter.md").read_text()
    shop.write("stages.toml", re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    shop.photos().replace(shop.labels)
    lines = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    trained, ran, replayed, simulated = (cli(*line.split()[1:]) for line in lines)
    assert {each.status for each in (trained, ran, replayed, simulated)} == {0}
    assert {Path(id).name[:4] for id in ran.out.split()} == {"pear"}
    assert len((shop.folder / "decisions.csv").read_text().splitlines()) == 61


def test_the_commands(shop, cli, monkeypatch):
    monkeypatch.chdir(shop.folder)
    shop.train(last="capacity = 20")
    shop.write("labels.csv", shop.labels.read_text() + "blank,,pear,1,1,1\n")
    trained = cli("filter", "train", "shop", "labels.csv", "--stages", "stages.toml")
    assert (trained.status, "not-apple" in trained.out, "id blank" in trained.err) == (3, True, True)

    shop.write("new.csv", "id,v0,v1,v2\n=pear,2.5,-0.5,0\nleek,-1,0,0\nbad,1,x,0\n")
    ran = cli("filter", "run", "shop", "new.csv", "--output", "out.csv")
    assert (ran.status, ran.out) == (3, "=pear\n")
    assert "3 read: 1 accepted, 1 rejected, 0 shed, 1 refused" in ran.err
    with (shop.folder / "out.csv").open() as file:
        assert {row["id"]: row["outcome"] for row in csv.DictReader(file)} == {"'=pear": "accepted", "leek": "rejected"}

    simulated = json.loads(cli("filter", "simulate", "shop", "--rate", "100", "--seeds", "3", "--json").out)
    assert simulated["utility"][-1] == pytest.approx(simulated["best"], rel=0.1)
    pinned = cli("filter", "pin", "shop", "fruti", "0.1")
    assert (pinned.status, "did you mean 'fruit'" in pinned.err) == (2, True)


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.tsv", "\t")])
def test_the_ids_of_the_output_join_with_the_input(shop, cli, name, delimiter):
    shop.train()
    ids = ["17", "007", "-5", "+4930", "/photos/a (1).jpg", "3f2a-b", "_x", "@ann", "true", "mar1", "'q", "a,b"]
    new = shop.write("new.jsonl", "\n".join(json.dumps({"id": id, "vector": PEAR}) for id in [*ids, "-cmd|x!A1"]))
    ran = cli("filter", "run", "shop", new, "--output", shop.folder / name)
    with (shop.folder / name).open() as file:
        assert [row["id"] for row in csv.DictReader(file, delimiter=delimiter)] == [*ids, "'-cmd|x!A1"]
    assert "would run 1 cells" in ran.err


@pytest.mark.parametrize("features", ["vector", "mpeg7"])
def test_a_run_adds_what_it_accepts_to_the_collection_of_into(shop, features):
    shop.train('into = "kept"', features=features, labels=shop.photos() if features == "mpeg7" else None)
    decisions, run = shop.run(shop.folder / "photos" if features == "mpeg7" else shop.labels)
    accepted = [one["id"] for one in decisions if one["outcome"] == "accepted"]
    with mediastorm.open(shop.settings.home) as home:
        kept = home.collection("kept")
        assert 0 < len(accepted) == kept.info()["count"] == run.summary["added"] < len(decisions)
        records = kept.get(accepted)
        assert all(records)
        assert features == "mpeg7" or all("group" in record.tags for record in records)


def test_a_setting_that_would_do_nothing_is_refused(shop, cli):
    with mediastorm.open(shop.settings.home) as home:
        home.create("wide", 4)
        home.create("dated", 3, versioned=True)
        home.alias("live", "dated")
    for into, message in {"wide": "holds vectors of 4", "dated": "versioned = true", "live": "an alias"}.items():
        shop.train(f'into = "{into}"')
        with pytest.raises(UsageError, match=message):
            shop.run(shop.labels)
    for top, features in (('file = "path"', "vector"), ("versioned = true", "mpeg7")):
        with pytest.raises(UsageError, match="does nothing"):
            shop.train(top, features=features)
    for pins, message in ((["fruit=0.1", "fruit=0.2"], "twice"), (["fruit=auto"], "give --rate")):
        ran = cli("filter", "run", "shop", shop.labels, *(f"--pin={pin}" for pin in pins))
        assert (ran.status, message in ran.err) == (2, True)


@pytest.mark.long
def test_the_benchmark_prints_its_figures_and_plots(shop, cli, monkeypatch):
    monkeypatch.setattr(simulator, "_GRID_POINTS", 2000)
    photos = shop.photos().read_text().splitlines()[1:]
    rows = [f"../{row},{split}" for split in ("train", "test", "test", "test") for row in photos]
    rows = [row.replace(",pear,", ",melon,") if "1.png" in row or "4.png" in row else row for row in rows]
    (shop.folder / "data").mkdir()
    shop.write("data/grocery.csv", "\n".join(["file,top,group,split", *rows]))
    ran = cli(
        "bench", "filter", "--data", shop.folder / "data", "--seeds", 1, "--no-job", "--plots", shop.folder, "--json"
    )
    assert (ran.status, sum("met" in figure for figure in ran.lines)) == (0, 9)
    assert (shop.folder / "filter-learners.png").stat().st_size > 10_000
