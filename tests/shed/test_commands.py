"""`shed train`, `shed run` and `bench shed` as a user calls them, on files as people save them."""

import csv
import json
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import cv2
import numpy as np
import pytest

from mediastorm.cli.main import main
from mediastorm.errors import InputError, UsageError
from mediastorm.runtime.registry import JOBS
from mediastorm.settings import Settings
from mediastorm.shed import api as shed
from mediastorm.shed.bench import footage, setups
from mediastorm.shed.bench import suite as bench
from mediastorm.shed.model_file import decode_model, encode_model, fingerprint, model_path, read_model

TASKS = '[tasks.busy]\nsources = ["light", "température"]\n'
START = datetime(2024, 3, 12, 23, 30, tzinfo=UTC)


def table(time=lambda at: f"{at:%Y-%m-%d %H:%M:%S}", rows=60):
    lines = ["time,light,température,busy"]
    for row in range(rows):
        busy = row // 10 % 2
        lines.append(f"{time(START + timedelta(minutes=row))},{100 * busy + row % 7}.5,2{row % 3}.25,{busy}")
    return "\n".join(lines) + "\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MEDIASTORM_HOME", str(tmp_path / "home"))
    return Settings.load()


@pytest.fixture
def train(home):
    def train(readings=None, tasks=TASKS):
        for name, content in (("t.csv", table() if readings is None else readings), ("t.toml", tasks)):
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return shed.train(home, "m", "t.csv", "t.toml")

    return train


@pytest.fixture
def cli(home, monkeypatch, capfd):
    def cli(line):
        monkeypatch.setattr(sys, "argv", ["mediastorm", *line.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capfd.readouterr()

    return cli


def test_the_manuals_example(cli):
    page = (Path(__file__).parents[2] / "docs/jobs/shed.md").read_text()
    Path("tasks.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    text = table().replace("light,température,busy", "light,co2,occupied")
    for name in ("january.csv", "february.csv"):
        Path(name).write_text(text)
    for line in re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines():
        code, out, _ = cli(line.removeprefix("mediastorm"))
        assert code == 0
    assert "60 steps at 30% of the full cost" in out
    decisions = list(csv.DictReader(Path("decisions.csv").read_text().splitlines()))
    assert (len(decisions), decisions[0]["time"], decisions[0]["task"]) == (60, "2024-03-12T23:30:00Z", "occupied")


def test_run_decides_every_step_counts_bad_cells_and_exits_with_3(train, cli):
    train()
    lines = table().splitlines()
    lines[3] = lines[3].replace("2.5", "dark", 1)
    lines[4] = lines[4].replace("3.5", "")
    lines[5] = lines[5].replace("4.5", "-1e9")
    del lines[8]
    Path("bad.csv").write_text("\n".join([*lines, lines[1], "soon,1,2,0", f"{lines[2]},surplus"]))
    code, out, err = cli("shed run m bad.csv --budget 1 --json")
    *decisions, summary = map(json.loads, out.splitlines())
    assert (code, len(decisions), summary["tasks"]["busy"]["error"]) == (3, 60, 0)
    counts = {name: count for name, count in summary["counts"].items() if count}
    assert counts == {"observed": 116, "missing": 4, "not_numeric": 1, "repeated": 2, "unreadable": 2}
    assert "bad.csv line 4: light is 'dark', which is not a number" in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("shed run m t.csv", "give a budget"),
        ("shed run m t.csv --budget 50", "share from 0 to 1"),
        ("shed run m t.csv --budget 1 --method best", "the methods are bff"),
        ("shed run m t.csv --budget 1 --output t.csv", "would overwrite"),
        ("shed run m t.csv --budget 1 --output d.parquet", "writes CSV or TSV"),
        ("shed run other t.csv --budget 1", "this home has m"),
        ("shed run ../m t.csv --budget 1", "cannot name a model"),
        ("shed budget m 0.5", "mediastorm up"),
        ("submit shed m", "mediastorm up"),
    ],
)
def test_wrong_usage_exits_with_2(train, cli, line, message):
    train()
    code, _, err = cli(line)
    assert (code, message in err) == (2, True)


SAVED = {
    "windows": table().replace("\n", "\r\n").encode("utf-8-sig"),
    "decimal commas": "sep=;\n" + table().replace(",", ";").replace(".", ","),
    "titles and blanks": "Office, light and heat\n\n" + table().replace("\n", ",\n\n"),
    "capitals and tabs": table().replace(",", "\t").upper(),
    "labels as floats": table().replace(",1\n", ",1.0\n"),
    "newest first": "\n".join([table().splitlines()[0], *table().splitlines()[:0:-1]]),
    "day first": table(lambda at: f"{at:%d/%m/%Y %H:%M}"),
    "month first": table(lambda at: f"{at:%m/%d/%y %I:%M %p}"),
    "month name": table(lambda at: f'"{at:%b %d, %Y %H:%M} UTC"'),
    "zone": table(lambda at: f"{at + timedelta(hours=2):%Y-%m-%dT%H:%M:%S}+02:00"),
    "milliseconds": table(lambda at: int(at.timestamp() * 1000)),
    "a second early": table(lambda at: int(at.timestamp()) - (at.minute % 7 == 0)),
    "date and time apart": "date," + table(lambda at: f"{at:%d.%m.%Y,%H:%M}"),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(home, train, saved):
    def read(text):
        assert train(text)["refused"] == 0
        return fingerprint(read_model(model_path(home, "m"))), list(shed.ShedRun(home, "m", "t.csv", 0.5))

    assert read(saved) == read(table())


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_read_once_it_is_named(train, cli, encoding):
    train()
    clean = cli("shed run m t.csv --budget 0.5 --json")
    Path("t.csv").write_text(table(), encoding)
    code, _, err = cli("shed train m t.csv --tasks t.toml")
    assert (code, "--encoding" in err) == (1, True)
    assert cli(f"shed train m t.csv --tasks t.toml --encoding {encoding}")[0] == 0
    assert cli(f"shed run m t.csv --budget 0.5 --json --encoding {encoding}") == clean


def test_a_date_that_could_be_either_way_needs_the_order(home, train):
    doubtful = table(lambda at: f"{at:%d/%m/%Y %H:%M}", rows=25)
    with pytest.raises(InputError, match=r"line 2: '12/03/2024 23:30' may have its day or its month first"):
        train(doubtful)
    train(doubtful, 'dates = "day-first"\n' + TASKS)
    assert next(iter(shed.ShedRun(home, "m", "t.csv", 1))).time == START.timestamp()


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ("", "has no tasks"),
        ("[tasks.busy\n", "not valid TOML"),
        (TASKS.encode("cp1252"), "save it as UTF-8"),
        (TASKS + "[sources.light]\nrange = [2, 1]", "LOW, HIGH"),
        ("step = inf\n" + TASKS, "a number of seconds"),
        ("bin = 5\n" + TASKS, "did you mean 'bins'"),
        (TASKS + "step = 60", "move it above the first heading"),
        ("bins = 65\n" + TASKS, "from 2 to 64"),
        (TASKS + "[sources.lihgt]\ncost = 2", "did you mean 'light'"),
        (TASKS + "[sources.light]\ncost = 0", "above 0"),
        (TASKS + "cost_matrix = [[0, 1], [1, 0]]", "needs classes"),
        (TASKS + "classes = [0, 1]\ncost_matrix = [[0, 1]]", "2 rows of 2 numbers"),
        (TASKS + "classes = [0, 2]", "'1', which is not among the classes"),
        (TASKS + 'label = "bussy"', "no column 'bussy'; did you mean 'busy'"),
        (TASKS + 'label = "time"', "limit is 32"),
        ("step = 1\n" + TASKS, "no two rows one step of 1 s apart"),
    ],
)
def test_a_wrong_task_file_says_how_to_mend_it_and_keeps_the_old_model(home, train, tasks, message):
    train()
    before = model_path(home, "m").read_bytes()
    with pytest.raises((UsageError, InputError), match=message):
        train(tasks=tasks)
    assert model_path(home, "m").read_bytes() == before


@pytest.mark.parametrize(
    ("readings", "message"),
    [("", "no header"), (table(rows=0), "no rows"), (b"PK\3\4", "save it as CSV")],
)
def test_a_table_that_cannot_be_trained_on_says_why(train, readings, message):
    with pytest.raises(InputError, match=message):
        train(readings)


@pytest.mark.parametrize("classes", ["", "classes = [1, 0]"])
def test_a_task_with_one_class_is_constant_and_costs_no_readings(home, train, classes):
    train(table(rows=9), TASKS + classes)
    Path("later.csv").write_text(table())
    decisions = [one for step in shed.ShedRun(home, "m", "later.csv", 0.5) for one in step.decisions]
    assert {(one["decision"], one["risk"]) for one in decisions} == {("0", 0)}


OWN = """
def busy(rows):
    assert rows[:, 0].max() < 500
    return (rows[:, 0] % 100 > 3) & (rows[:, 0] > 50)

def logits(rows):
    return rows[:, 0]

def redness(pictures):
    return [rgb[..., 0].mean() - rgb[..., 2].mean() for rgb in pictures]
"""


def test_the_users_classifier_decides_and_needs_no_labels(home, train):
    Path("own.py").write_text(OWN)
    tasks = TASKS + 'classes = [false, true]\nlabel = "absent"\nfunction = "own.py:busy"'
    train(tasks=tasks)
    Path("later.csv").write_text(table().replace(",105.5,", ",905.5,", 1))
    run = shed.ShedRun(home, "m", "later.csv", 1)
    decided = [step.decisions[0]["decision"] for step in run]
    assert decided == ["true" if row // 10 % 2 and row % 7 >= 3 else "false" for row in range(60)]
    assert ["its classifier failed" in one for one in run.summary()["refusals"]] == [True]
    halved = [step.decisions[0] for step in shed.ShedRun(home, "m", "t.csv", 0.5)]
    assert np.mean([one["observed"] == ["light"] for one in halved]) > 0.8
    for wrong, message in {"logits": "no probabilities", "absent": "cannot be loaded"}.items():
        with pytest.raises((InputError, UsageError), match=message):
            train(tasks=tasks.replace(":busy", f":{wrong}"))
    Path("own.py").write_text(OWN + "\n")
    with pytest.raises(UsageError, match="has changed since training"):
        shed.ShedRun(home, "m", "t.csv", 1)


def test_the_users_feature_measures_a_camera(home, train):
    Path("own.py").write_text(OWN)
    for red, colour in enumerate([(200, 40, 0), (0, 40, 76)]):  # equally bright
        cv2.imwrite(f"{red}.png", np.full((20, 20, 3), colour, np.uint8))
    readings = "time,door,red\n" + "".join(f"{row},{row // 5 % 2}.png,{row // 5 % 2}\n" for row in range(40))
    train(readings, '[tasks.red]\nsources = ["door"]\n[sources.door]\ncamera = "own.py:redness"')
    list(run := shed.ShedRun(home, "m", "t.csv", 1))
    assert run.summary()["tasks"]["red"]["error"] == 0
    assert JOBS["shed"].files(home, "m") == {("python", str(Path("own.py").absolute()))}


def test_a_model_survives_its_file_and_a_damaged_one_is_refused(home, train):
    train()
    data = model_path(home, "m").read_bytes()
    assert encode_model(decode_model(data, "m")) == data
    short = json.loads(data)
    short["tasks"][0]["likelihoods"][0].pop()
    for damaged in (data[:-9], b"[]", data.replace(b'"version":1', b'"version":2'), json.dumps(short).encode()):
        with pytest.raises(InputError, match="train it again"):
            decode_model(damaged, "m")


def test_an_option_that_would_do_nothing_is_refused(home, train):
    train()
    for options in ({"bins": 5}, {"lateness": 1}, {"method": "random", "prune": True}):
        with pytest.raises(UsageError, match=list(options)[-1]):
            shed.ShedRun(home, "m", "t.csv", 1, **options)
    with pytest.raises(UsageError, match="budget does nothing"):
        shed.send(home, "m", "t.csv", budget=0.5)


def test_a_label_stays_text_in_a_spreadsheet(train, cli):
    train(table().replace(",1\n", ",=1+1\n"))
    assert cli("shed run m t.csv --budget 1 --output d.csv")[0] == 0
    assert {row[2] for row in csv.reader(Path("d.csv").read_text().splitlines()[1:])} == {"0", "'=1+1"}


@pytest.mark.parametrize("feature", ["foreground", "brightness", "edges"])
def test_cameras_from_a_table_of_paths(home, train, feature):
    frame = np.full((96, 128, 3), 40, np.uint8)
    cv2.imwrite("empty.jpg", frame)
    frame[20:60, 30:80] = 220
    cv2.imwrite("visitor.jpg", frame)
    rows = "door,seen\n" + "".join("visitor.jpg,yes\n" if row % 10 > 6 else "empty.jpg,no\n" for row in range(40))
    train(rows, f'[tasks.seen]\nsources = ["door"]\n[sources.door]\ncamera = "{feature}"')
    Path("t.csv").write_text(rows + "gone.jpg,\n")
    for budget, refused in ((1, 1), (0, 0)):  # a shed frame's file is not even opened
        run = shed.ShedRun(home, "m", "t.csv", budget)
        assert len(list(run)) == 41
        assert (run.summary()["refused"], run.summary()["tasks"]["seen"]["error"] == 0) == (refused, bool(budget))


@pytest.mark.long
def test_the_benchmark_prints_its_figures_and_plots(cli):
    code, out, _ = cli("bench shed --steps 50 --no-job --json")
    figures = [json.loads(line) for line in out.splitlines()]
    assert (code, sum("met" in figure for figure in figures)) == (0, 4)
    assert cv2.imread("shed.png").std() > 0


def test_on_real_traffic_shedding_changes_few_decisions(shared):
    trial = setups.traffic(shared / "data/series/traffic")
    trial = trial._replace(values=trial.values[:150])
    unshed = bench.decisions(trial, "random", 0)
    ours, random = (np.mean(bench.decisions(trial, method, 50) != unshed) for method in ("bff", "random"))
    assert ours < random


@pytest.mark.slow
@pytest.mark.long
def test_on_real_video_shedding_changes_few_decisions(shared, tmp_path):
    for name in ("bottle-detection.mp4", "car-detection.mp4"):
        (tmp_path / name).symlink_to(shared / "data/video" / name)
    video = footage.footage(tmp_path)
    unshed, ours, random = (footage.watch(video, *case, 0)[0] for case in (("bff", 1), ("bff", 0.5), ("random", 0.5)))
    assert np.mean(ours != unshed) < np.mean(random != unshed)
