"""Stage files, label files, the user's own stages and model files."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import mediastorm
from mediastorm.errors import InputError, UsageError
from mediastorm.filter.labels import read_labels
from mediastorm.filter.model_file import chain_path, read_chain
from mediastorm.filter.stage_file import read_stage_file
from mediastorm.runtime.registry import JOBS
from mediastorm.shed import api as shed

FRUIT = '[stages.fruit]\ncolumn = "top"\nkeep = "fruit"\n'


def accepted(decisions):
    return {each["id"] for each in decisions if each["outcome"] == "accepted"}


def save_onnx(path, nodes, shape, weights):
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "stage", [given], [output], [numpy_helper.from_array(np.float32(weights), "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, {"mean": "0.5", "std": "0.5"})
    onnx.save(model, path)


@pytest.mark.parametrize("classifier", ["kernel", "linear"])
def test_stages_are_calibrated_and_keep_their_false_alarm_rate_on_new_items(shop, classifier):
    shop.train(stages=FRUIT, labels=shop.table("many.csv", 6000, seed=0)[0], last=f'classifier = "{classifier}"')
    path, _ = shop.table("new.csv", 4000, seed=1)
    fruit = np.array([",fruit," in line for line in path.read_text().splitlines()[1:]])
    decisions, _ = shop.run(path, pins={"fruit": 0.2})
    scores, passed = (np.array([each[key] for each in decisions]) for key in ("score", "outcome"))
    assert np.mean(passed[~fruit] == "accepted") == pytest.approx(0.2, abs=0.06)  # 4 standard errors
    assert np.mean(passed[fruit] == "accepted") > 0.7
    assert scores[scores > 0.5].mean() == pytest.approx(fruit[scores > 0.5].mean(), abs=0.06)
    assert "data:image/png" in Path(shop.result["report"]).read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no stages"),
        ("[[stages]]\nkeep = 1", "a heading of its own"),
        ("[stages.a", "not valid TOML"),
        ("dedline = 3\n" + FRUIT, "did you mean 'deadline'"),
        (FRUIT + "deadline = 3", "move it above the first heading"),
        (FRUIT + "drop = 'a'", "both keep and drop"),
        (FRUIT + "capacity = [10, 0]", "capacity is [10, 0]"),
        (FRUIT + "start = nan", "start is nan"),
        (FRUIT + "features = 'pixels'", "your own onnx or function"),
        (FRUIT + "[stages.b]\nfeatures = 'vector'", "mixes stages"),
        ("".join(f"[stages.s{at}]\n" for at in range(9)), "the limit is 8"),
    ],
)
def test_a_wrong_stage_file_is_explained(shop, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        read_stage_file(shop.write("stages.toml", text))


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ('column = "tops"\nkeep = "fruit"', "no column 'tops'; did you mean 'top'"),
        ('column = "top"\nkeep = "friut"', "never has 'friut'; did you mean 'fruit'"),
        ('column = "top"\nkeep = ["fruit", "vegetable"]', "'top' of .* has one class only"),
        ('column = "top"', "is not true or false"),
    ],
)
@pytest.mark.parametrize("features", ["vector", "mpeg7"])
def test_wrong_labels_are_named(shop, stage, message, features):
    labels = shop.labels if features == "vector" else shop.write("l.csv", "file,top\na.png,fruit\nb.png,vegetable")
    with pytest.raises(InputError, match=message):
        shop.train(stages=f"[stages.a]\n{stage}", labels=labels, features=features)


def test_too_few_of_a_class_is_named(shop):
    with pytest.raises(InputError, match=r"stage fruit: by the column 'top', .* at least 3 of each"):
        shop.train(labels=shop.table("few.csv", 10, seed=0)[0])


def labels_of(path, options, stages, encoding=None):
    return read_labels(path, options, {stage.name: stage.label for stage in stages}, False, encoding)


def test_a_label_file_from_a_spreadsheet_reads_like_a_clean_one(shop):
    stages = read_stage_file(shop.write("s.toml", f'split = "part"\n{FRUIT}[stages.ripe]'))
    text = "Export\r\n\r\nPath; TOP ;Ripe;Part\r\n"
    text += "x\\a.png;Fruit. ;TRUE;train\r\n;;;\r\nb.png;leek;0,0;Test\r\nc.png;;1;train"
    (path := shop.folder / "saved.csv").write_bytes(text.encode("utf-16"))
    with pytest.raises(InputError, match="--encoding"):
        labels_of(path, *stages)
    read = labels_of(path, *stages, "utf-16")
    assert read.items == [shop.folder / "x/a.png", shop.folder / "b.png"]
    assert (read.positive.tolist(), read.held_out.tolist()) == ([[True, True], [False, False]], [False, True])
    assert [(each.source, each.reason) for each in read.refusals] == [
        (f"{path} line 7 (c.png)", "it has no label in 'top'")
    ]


def test_a_slip_in_a_column_of_true_and_false_costs_its_row(shop):
    stages = read_stage_file(shop.write("s.toml", "[stages.ripe]"))
    read = labels_of(shop.write("l.csv", "file,ripe\nodd.png,#REF!\n" + "a.png,yes\nb.png,no\n" * 10), *stages)
    assert (len(read.items), [each.reason for each in read.refusals]) == (
        20,
        ["its ripe is '#REF!'; give true or false"],
    )


def test_missing_photos_are_named_and_a_costly_stage_sees_only_what_reaches_it(shop):
    labels = shop.photos()
    (shop.folder / "photos/pear1.png").unlink()
    (shop.folder / "photos/leek2.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    code = "def bright(pictures):\n    open(__file__ + '.log', 'a').write('x' * len(pictures))\n"
    shop.write("own.py", code + "    return [rgb.mean() for rgb in pictures]")
    shop.train(last='features = "pixels"\nfunction = "own.py:bright"', labels=labels, features="mpeg7")
    missing, damaged = shop.result["refusals"]
    assert "line 3 (photos/pear1.png)" in missing.source
    assert "No such file" in missing.reason
    assert "leek2.png" in damaged.source

    log = shop.write("own.py.log", "")
    decisions, run = shop.run(shop.folder / "photos")
    assert len(log.read_text()) == sum(each["stage"] == "not-apple" for each in decisions) < 45
    assert {Path(id).name[:4] for id in accepted(decisions)} == {"pear"}
    assert [Path(each.id).name for each in run.refusals] == ["leek2.png"]


def test_an_onnx_model_on_pictures_is_a_stage(shop):
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["colour"], axes=[2, 3], keepdims=0),
        helper.make_node("MatMul", ["colour", "w"], ["y"]),
    ]
    save_onnx(shop.folder / "red.onnx", nodes, [1, 3, 8, 8], [[0, 1], [1, 0], [0, 0]])
    shop.train(stages=FRUIT, last='onnx = "red.onnx"', labels=shop.photos(), features="pixels")
    assert shop.result["stages"][0]["auc"] == 1


def test_an_onnx_model_and_a_function_on_vectors_are_stages(shop):
    save_onnx(shop.folder / "m.onnx", [helper.make_node("MatMul", ["x", "w"], ["y"])], ["n", 3], [[1], [0], [0]])
    shop.write("own.py", "def score(rows):\n    assert rows[:, 2].max() < 50, 'too big'\n    return -rows[:, 1]")
    second = '[stages.not-apple]\ncolumn = "group"\ndrop = "apple"\nfunction = "own.py:score"'
    shop.train(stages=f'{FRUIT}onnx = "m.onnx"\n{second}')
    items = shop.write("new.csv", "id,v0,v1,v2\npear,4,-2,0\nodd,4,-2,99\napple,4,5,0\nleek,-3,0,0\n")
    decisions, run = shop.run(items)
    assert {each["id"]: (each["stage"], each["outcome"]) for each in decisions} == {
        "pear": ("not-apple", "accepted"),
        "apple": ("not-apple", "rejected"),
        "leek": ("fruit", "rejected"),
    }
    assert [(each.id, "too big" in each.reason) for each in run.refusals] == [("odd", True)]
    shop.write("own.py", "def score(rows):\n    return rows[:, 1]")
    with pytest.raises(UsageError, match="has changed since training"):
        shop.run(items)


def test_a_model_file_is_checked_json(shop):
    shop.train()
    path = chain_path(shop.settings, "shop")
    good = json.loads(path.read_text())
    for change in ({"version": 2}, {"dim": 4}, {"stages": [{}]}, {"options": {"deadline": "soon"}}, {"shares": "!"}):
        path.write_text(json.dumps(good | change))
        with pytest.raises(InputError, match="train it again"):
            read_chain(path)


def test_a_name_belongs_to_one_model_until_it_is_removed(shop):
    shop.train()
    with pytest.raises(UsageError, match="shop is the name of a filter model"):
        shed.train(shop.settings, "shop", "t.csv", "t.toml")
    assert JOBS["filter"].status(shop.settings, "shop") is None
    with mediastorm.open(shop.settings.home) as home:
        with pytest.raises(UsageError, match="no shed model named shop"):
            home.drop("shop", "shed")
        with pytest.raises(UsageError, match="cannot name"):
            home.drop("../filter/shop")
        home.drop("shop")
    assert list((shop.settings.home / "filter").iterdir()) == []
