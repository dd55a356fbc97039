"""The nodes and the tuner, without Flink, and the commands."""

import collections
import csv
import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest

import mediastorm
from mediastorm.errors import InputError, UsageError
from mediastorm.filter import api as filter
from mediastorm.filter.algorithm.meters import Rates
from mediastorm.filter.control import parse_control
from mediastorm.filter.items import read_messages
from mediastorm.filter.model_file import chain_path, read_chain
from mediastorm.filter.nodes import SourceNode
from mediastorm.filter.replay import Replay
from mediastorm.filter.stage_node import StageNode
from mediastorm.filter.tuner import Tuner
from mediastorm.records.messages import Message, Messages
from mediastorm.records.parsing.messages import parse_message

STAGES = '[stages.fruit]\ncolumn = "top"\nkeep = "fruit"\n[stages.not-apple]\ncolumn = "group"\ndrop = ["apple"]'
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
        shed.append(sum(each.get("reason") == "budget" for each in late))
    assert worth[1] > worth[0] > 0
    assert shed[1] < shed[0] / 5
    assert run.summary["baseline"]["not-apple"]["routes"][0][0] == pytest.approx(0.75, abs=0.1)


@pytest.mark.parametrize("learner", ["planned", "probit"])
def test_a_swamped_stage_is_relieved_within_a_few_intervals_unless_nothing_can_be_tightened(shop, learner):
    chain = shop.train(f'interval = 0.1\nlearner = "{learner}"', 'capacity = 20\nclassifier = "linear"')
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
    assert +collections.Counter(replay.tuner.counts) == {"read": 5, "accepted": 3, "refused": 2}
    assert np.shape(replay.tuner.status()["baseline"]["fruit"]["points"]) == (1, 2)


def test_an_item_too_old_for_the_deadline_is_shed_but_not_for_the_jobs_downtime(shop):
    chain, now = shop.train("deadline = 2"), [1000.0]
    node = StageNode(chain, 0, 0, lambda: now[0])
    (batch,), _ = read(chain, {"id": "a", "vector": LEEK}, {"id": "b", "delete": True}, arrived=0)
    (first,) = node.classify(batch).decisions
    assert (first["outcome"], first["point"], first["delay"]) == ("rejected", chain.stages[0].start, 1000)
    now[0] += 2
    outcome = node.classify(batch)
    assert [(each["outcome"], each["reason"], each["score"]) for each in outcome.decisions] == [
        ("shed", "deadline", None)
    ]
    assert outcome.onward[0][1].ids == ["b"]
    assert outcome.note["report"]["late"] == 0.5


def test_the_arrival_rate_is_smoothed_but_a_storm_after_a_quiet_hour_shows_at_once():
    rates = Rates(1)
    steady = [rates.update(np.array([count]), 1)[0] for count in [80, 120] * 10]
    assert 95 < min(steady[10:]) < max(steady[10:]) < 105
    assert rates.update(np.array([20]), 3600)[0] < 1
    assert rates.update(np.array([100]), 1)[0] == 100


def test_learners_run_in_their_nodes_and_go_on_after_a_restore_as_they_would_have(shop):
    chain = shop.train('interval = 0.1\nlearner = "local"')
    (batch,), _ = read(chain, *({"id": str(at), "vector": [at / 9, 0, 0]} for at in range(30)))

    def made():
        return [SourceNode(chain), *(StageNode(chain, stage, 0, lambda: 0, live=False) for stage in (0, 1))]

    def interval(tuner, nodes, now):
        for node in nodes:
            tuner.note(node.control(sent[-1]).note, now)
        points.append(nodes[1].classify(batch) and nodes[1].report()["point"][0])
        return dict(tuner.note({"arrivals": [30]}, now + 0.2))["control"]

    tuner, nodes, points = Tuner(chain), made(), []
    sent = [dict(tuner.control(b'{"stage": "not-apple", "point": 0.3}', 0))["control"]]
    nodes[2].control(b'{"stage": "not-apple", "point": 0.3}')
    for now in range(12):
        sent.append(interval(tuner, nodes, now))
    twin, twins = Tuner(chain, tuner.saved()), made()
    for node, restored in zip(nodes, twins, strict=True):
        restored.restore(json.loads(json.dumps(node.saved())))
    assert dict(twin.note({}, 12)) == {"control": sent[-1]}
    for now in range(12, 24):
        following = interval(tuner, nodes, now)
        interval(twin, twins, now)
        sent.append(following)
    assert points[12::2] == points[13::2]
    assert len(set(points[12:])) > 3


def outcomes(decisions):
    return {each["id"]: each.get("reason", each["outcome"]) for each in decisions}


def test_load_never_turns_an_item_into_a_rejection_and_no_load_moves_nothing(shop):
    shop.train("interval = 0.1", 'capacity = 100\nclassifier = "linear"')
    path, _ = shop.table("stream.csv", 3000, seed=1)
    calm, light, heavy = (shop.run(path, rate=rate)[0] for rate in (None, 100, 1000))
    assert {one["id"]: one["point"] for one in light} == {one["id"]: one["point"] for one in calm}
    assert outcomes(light) == outcomes(calm)
    calm, heavy = outcomes(calm), outcomes(heavy)
    assert {outcome for id, outcome in heavy.items() if outcome != calm[id]} - {"budget"} == {"tightened"}


def test_bounds_hold_under_any_load_and_against_pins(shop):
    stages = STAGES.replace('keep = "fruit"', 'keep = "fruit"\nbounds = [0.05, 0.3]')
    for learner in ("planned", "local"):
        chain = shop.train(f'interval = 0.1\nlearner = "{learner}"', "capacity = 5", stages)
        first = [one for one in shop.run(shop.labels, rate=200)[0] if one["stage"] == "fruit"]
        assert {0.05 <= one["point"] <= 0.3 for one in first} == {True}
        assert max(one["score"] for one in first if one["outcome"] == "shed") < chain.stages[0].curve.threshold(0.05)
    assert "the stage not-apple still gets" in filter.simulate(shop.settings, "shop", 200, 5, 1, "planned")["reason"]
    with pytest.raises(UsageError, match="outside the bounds"):
        shop.run(shop.labels, pins={"fruit": 0.5})
    for keys, message in {
        "bounds = [0.3, 0.1]": "lower of its bounds",
        "links = [[1]]": "must name its replicas 0",
    }.items():
        with pytest.raises(UsageError, match=message):
            shop.train(last=keys)


def test_a_stage_that_is_never_wrong_still_tightens_and_capacity_is_the_measured_cost(shop):
    shop.write(
        "own.py",
        "import time\nsure = lambda rows: rows[:, 0]\nslow = lambda rows: time.sleep(len(rows) / 2000) or rows[:, 0]",
    )
    labels = shop.write(
        "sure.csv", "id,ok,v0,v1\n" + "".join(f"r{n},{n % 2 == 0},{n % 2 == 0:d},0\n" for n in range(300))
    )
    shop.train(
        "interval = 0.1",
        "",
        "".join(f'[stages.{n}]\ncolumn = "ok"\nfunction = "own.py:{n}"\n' for n in ("sure", "slow")),
        labels,
    )
    simulated = filter.simulate(shop.settings, "shop", 40_000, 3)
    assert (simulated["utility"][-1] > 0, simulated["reason"]) == (True, None)
    stream = shop.write("stream.csv", "id,v0,v1\n" + "".join(f"r{n},1,0\n" for n in range(20_000)))
    counts = collections.Counter(outcomes(shop.run(stream, rate=20_000)[0][-4000:]).values())
    assert counts["tightened"] > 3000
    assert counts["accepted"] > counts["budget"]


def test_labels_score_the_chain_and_correct_scores_that_promise_too_much(shop, cli):
    shop.train()
    path, pears = shop.table("stream.csv", 900, seed=1)
    before = {id for id, outcome in outcomes(shop.run(path)[0]).items() if outcome == "accepted"}
    _, run = shop.run(path, labels=path)
    tally = {"detections": len(before & pears), "false_alarms": len(before - pears), "misses": len(pears - before)}
    assert run.summary["labels"] == {"count": 900} | tally
    assert run.summary["accepted"] == pytest.approx(len(before), rel=0.15)
    wrong = shop.write("wrong.csv", path.read_text().replace("fruit,", "vegetable,") + "r,,pear,1,1,1\n")
    assert shop.run(path, labels=wrong)[1].summary["accepted"] < len(before) / 10
    ran = cli("filter", "run", "shop", path, "--labels", wrong, "--pin", "fruit=0.1")
    assert (ran.status, "rightly accepted 0," in ran.err, len(ran.out.split()) > len(before) / 2) == (3, True, True)


def test_items_of_another_kind_bring_a_warning_and_no_utility(shop, cli):
    shop.train("interval = 0.1")
    usual = shop.run(shop.table("stream.csv", 900, seed=1)[0], rate=200)[1].summary
    assert (usual["drifted"], usual["utility"] > 0) == (0, True)
    other = shop.write("other.csv", "id,v0,v1,v2\n" + "".join(f"r{n},{n % 5},0,4\n" for n in range(900)))
    assert shop.run(other, rate=200)[1].summary["utility"] is None
    assert "unlike the training data" in cli("filter", "run", "shop", other).err


def test_a_model_of_the_last_release_gets_the_new_default(shop):
    shop.train('learner = "probit"')
    model = json.loads((path := chain_path(shop.settings, "shop")).read_text())
    assert read_chain(path).options.learner == "probit"
    del model["options"]["overflow"]
    for stage, key in itertools.product(model["stages"], ("bounds", "links", "label", "usual", "onward")):
        del stage[key]
    path.write_text(json.dumps(model))
    assert read_chain(path).options.learner == "planned"
    assert shop.run(shop.labels, rate=100)[1].summary["accepted"] > 100
    with pytest.raises(InputError, match="train it again"):
        shop.run(shop.labels, labels=shop.labels)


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
def test_the_benchmark_meets_its_targets_and_plots(shared, cli, tmp_path):
    ran = cli("bench", "filter", "--data", shared / "data", "--seeds", 1, "--no-job", "--plots", tmp_path, "--json")
    assert [figure["met"] for figure in ran.lines if figure["name"].endswith("default / fixed")] == [True] * 12
    assert (tmp_path / "filter-learners.png").stat().st_size > 10_000
