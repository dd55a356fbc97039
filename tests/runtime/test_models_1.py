"""The model files that commit 8a1c33c wrote open whole.

Its code wrote all that is in models-1.zip. expected.json has its filter's decisions on shop.csv, and the fingerprint
by which a shed job's saved state knows its model.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from mediastorm.api.filter import Run
from mediastorm.errors import InputError
from mediastorm.recognize.gesture_file import read_gesture
from mediastorm.recognize.setups import load_setup
from mediastorm.settings import Settings
from mediastorm.shed.model_file import decode_model, fingerprint, read_model


@pytest.fixture
def old(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("models-1.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


def expected(old, job):
    return json.loads((old / "expected.json").read_text())[job]


def test_a_filter_decides_as_it_did(old):
    decisions = list(Run(Settings.load(old / "home"), "shop", old / "shop.csv"))
    assert [[one["id"], one["outcome"]] for one in decisions] == [row[:2] for row in expected(old, "filter")]
    assert [one["score"] for one in decisions] == pytest.approx([row[2] for row in expected(old, "filter")], abs=1e-3)


def test_a_shed_model_keeps_its_fingerprint_and_options(old):
    model = read_model(old / "home/shed/office.json")
    assert fingerprint(model) == expected(old, "shed")
    assert (model.options.bins, model.options.budget, model.options.step) == (4, 0.5, 60)


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("sources", "name", "light"),
        ("sources", "cost", 0),
        ("sources", "edges", ["a"]),
        ("sources", "levels", 1),
        ("sources", "start", [None, 1]),
        ("sources", "transitions", [[1, 1], [1]]),
        ("sources", "camera", {"feature": "foreground", "background": None}),
        ("sources", "camera", {"feature": "colour", "background": None}),
        ("tasks", "prior", [0, 1]),
        ("tasks", "classes", []),
        ("tasks", "sources", ["light", "door", "yard"]),
    ],
)
def test_a_shed_model_with_a_wrong_value_is_refused(old, part, key, value):
    document = json.loads((old / "home/shed/office.json").read_text())
    document[part][-1][key] = value
    with pytest.raises(InputError, match=r"office.json is not a shed model .*; train it again"):
        decode_model(json.dumps(document).encode(), "office.json")


def test_a_gesture_and_a_template_open(old):
    gesture = read_gesture(old / "wave.gesture")
    assert (gesture.name, gesture.seconds) == ("wave", 0.5)
    np.testing.assert_allclose(gesture.volume, np.linspace(-1, 1, 48).reshape(4, 3, 2, 2), atol=0.004)
    setup = load_setup(Settings.load(old / "home"), "door")
    assert (setup.template.latency, setup.parallelism["motion"], setup.parallelism["match_gestures"]) == (0.5, 2, 1)
