import os
import shutil
import subprocess
import sys
import zipfile

import onnx
import onnx.parser
import pytest

from mediastorm.errors import UsageError
from mediastorm.recognize.setups import Setup, save_setup
from mediastorm.records.spec import Spec
from mediastorm.runtime.archive import shipped, write_archive
from mediastorm.runtime.flink.worker_check_operator import CheckPython
from mediastorm.runtime.job_files import JobFiles, job_files_of
from mediastorm.runtime.registry import JOBS

STAGE = "def stage(value, frame):\n    return []\n"


def on_a_worker(tmp_path, models, code):
    """What `code` prints where the package is the archive's, and the models' own files are gone."""
    write_archive(tmp_path / "archive.zip", map(str, models))
    with zipfile.ZipFile(tmp_path / "archive.zip") as archive:
        archive.extractall(tmp_path / "worker")
    for model in models:
        (shutil.rmtree if model.is_dir() else os.unlink)(model)
    ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path / "worker", capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.split()


def test_models_of_one_name_in_two_folders_both_arrive(tmp_path):
    models = [tmp_path / folder / "model.onnx" for folder in "ab"]
    for model in models:
        model.parent.mkdir()
        model.write_text(model.parent.name)
    assert shipped(models[0]) == models[0]
    code = f"from mediastorm.runtime.archive import shipped\nfor m in {list(map(str, models))}: "
    assert on_a_worker(tmp_path, models, code + "print(shipped(m).read_text())") == ["a", "b"]


@pytest.mark.slow
def test_workers_load_the_shipped_copies(tmp_path):
    model, stage = tmp_path / "model.onnx", tmp_path / "mine.py"
    graph = "(uint8[1,3,2,2] x) => (uint8[1,12] y) { y = Flatten(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> model {graph}'), model)
    stage.write_text(STAGE)
    for name in ("config.json", "1_Pooling/pool.json", "README.md", ".cache/lock.json"):
        ((folder := tmp_path / "saved") / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")
    code = f"""
from pathlib import Path
from mediastorm.runtime.archive import shipped
from mediastorm.features.user_models import load_user_model, user_model
from mediastorm.features.extractors import choose_extractor
from mediastorm.recognize.pipeline.stage import find_stage
print(*sorted(file.name for file in shipped({str(folder)!r}).rglob("*.*")))
print(choose_extractor({str(model)!r}).description.dim)
print(load_user_model(user_model("", {f"{stage}:stage"!r}, False), False)(0, 0))
print(find_stage("mine.py:stage", Path({str(tmp_path)!r}))(0, 0))
"""
    assert on_a_worker(tmp_path, [model, stage, folder], code) == ["config.json", "pool.json", "12", "[]", "[]"]


def test_a_model_that_is_gone_is_named_before_the_job_starts(tmp_path):
    with pytest.raises(UsageError, match=r"gone\.onnx cannot be read"):
        write_archive(tmp_path / "archive.zip", [str(tmp_path / "gone.onnx")])


def test_the_check_of_a_taskmanager_says_what_is_wrong(tmp_path):
    version = sys.version_info[:2]
    CheckPython(version, ["numpy"], str(tmp_path)).open(None)
    for check, said in (
        (CheckPython((3, 7), [], ""), r"this is 3\.7"),
        (CheckPython(version, ["numpy", "numba>=99"], ""), "run `pip install 'numba>=99'`"),
        (CheckPython(version, [], str(tmp_path / "elsewhere")), "set `checkpoints`"),
    ):
        with pytest.raises(UsageError, match=said):
            check.open(None)


def test_a_job_brings_its_own_files_and_asks_for_their_libraries(home, tmp_path):
    for name, model in (("onnx", "/models/a.onnx"), ("timm", "timm/resnet18")):
        home.catalog.create(name, Spec(4, features={"name": name, "model": model}))
    assert job_files_of(home.settings, JOBS["extract"], "onnx") == JobFiles(("/models/a.onnx",), ("onnx",))
    assert job_files_of(home.settings, JOBS["search"], "timm") == JobFiles((), ("timm",))
    assert job_files_of(home.settings, JOBS["index"], "onnx") == JobFiles()
    home.catalog.create("texts", Spec(4, features={"name": "sentence-transformers", "model": "/models/saved"}))
    assert job_files_of(home.settings, JOBS["index"], "texts") == JobFiles(("/models/saved",), ("transformers",))
    (tmp_path / "mine.py").write_text(STAGE)
    save_setup(home.settings, "camera", Setup({"stages": {"mine": {"run": "mine.py:stage"}}}, tmp_path / "t.toml"))
    assert job_files_of(home.settings, JOBS["recognize"], "camera") == JobFiles((str(tmp_path / "mine.py"),))
