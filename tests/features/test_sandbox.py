import dataclasses
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import onnx
import onnx.parser
import psutil
import pytest

from mediastorm.errors import InputError, UsageError
from mediastorm.features.extractors import choose_extractor
from mediastorm.features.sandbox import ExtractorSandbox
from support.pictures import encoded, noise

# No file is known that crashes the decoders, so the child's JPEG decoder is given two real faults in C code.
FAULTS = """
import ctypes, pathlib, simplejpeg
sound = simplejpeg.decode_jpeg
def faulty(data, **options):
    if data.endswith(b"CRASH"):
        ctypes.string_at(0)
    if data.endswith(b"HANG"):
        pathlib.Path(__file__).with_name("hanging").touch()
        ctypes.PyDLL(None).sleep(600)  # PyDLL keeps the GIL
    return sound(data, **options)
simplejpeg.decode_jpeg = faulty
"""
PHOTOS = [encoded(noise(60, 80, seed), "JPEG") for seed in range(3)]
SIFT = choose_extractor("sift")


@pytest.fixture
def faulty_decoder(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def workers(pid=None):
    children = [child for child in psutil.Process(pid).children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if "mediastorm.features.sandbox_child" in child.cmdline()]


def assert_as_in_process(outcomes, images):
    for outcome, image in zip(outcomes, images, strict=True):
        assert outcome.vectors.tolist() == SIFT.extract(image).vectors.tolist()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.usefixtures("faulty_decoder")
def test_a_crash_and_a_hang_each_cost_one_image():
    batch = [PHOTOS[0], PHOTOS[0] + b"CRASH", PHOTOS[1], PHOTOS[0] + b"HANG", b"", PHOTOS[2]]
    with ExtractorSandbox(SIFT.description, seconds_per_image=2) as sandbox:
        first, crashed, second, hung, empty, third = sandbox.extract(batch)
        assert len(workers()) == 1
    assert_as_in_process([first, second, third], PHOTOS)
    assert all(isinstance(refusal, InputError) for refusal in (crashed, hung, empty))
    assert "crashed on it (Segmentation fault" in str(crashed)
    assert "did not finish it in 2 seconds" in str(hung)
    assert "empty" in str(empty)
    assert not workers()


@pytest.mark.usefixtures("faulty_decoder")
def test_a_crash_in_a_models_batch_costs_one_image(tmp_path):
    graph = "(uint8[N,8,6,3] x) => (float[N,8,6,3] y) { y = Cast<to=1>(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> model {graph}'), tmp_path / "a.onnx")
    extractor, batch = choose_extractor(str(tmp_path / "a.onnx")), PHOTOS * 7
    with ExtractorSandbox(extractor.description) as sandbox:
        outcomes = sandbox.extract([b"", *batch[:18], PHOTOS[0] + b"CRASH", *batch[18:]])
    assert "crashed on it" in str(outcomes.pop(19))
    assert "empty" in str(outcomes.pop(0))
    assert [one.vectors.tolist() for one in outcomes] == [extractor.extract(one).vectors.tolist() for one in batch]


def test_the_child_outlives_a_thread_and_its_death_is_not_blamed_on_an_image(tmp_path):
    (tmp_path / "photo").write_bytes(PHOTOS[1])
    batch = [PHOTOS[0] + bytes(30 * 2**20), tmp_path / "photo"]
    with ExtractorSandbox(SIFT.description) as sandbox:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(sandbox.start).result()
        (child,) = workers()
        assert_as_in_process(sandbox.extract(batch), batch)
        assert workers() == [child]
        child.kill()
        assert_as_in_process(sandbox.extract(batch), batch)


@pytest.mark.usefixtures("faulty_decoder")
def test_a_hung_child_dies_with_its_parent(tmp_path):
    (tmp_path / "hang.jpg").write_bytes(PHOTOS[0] + b"HANG")
    program = (
        "import pathlib; from mediastorm.features.extractors import *; from mediastorm.features.sandbox import *;"
        "sandbox = ExtractorSandbox(choose_extractor('sift').description, seconds_per_image=500);"
        "sandbox.extract([pathlib.Path('hang.jpg')])"
    )
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path) as parent:
        try:
            wait_until((tmp_path / "hanging").exists)
            (child,) = workers(parent.pid)
        finally:
            parent.kill()

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(ended)


def test_an_extractor_that_cannot_be_rebuilt_refuses_no_image():
    with pytest.raises(UsageError, match="upgrade mediastorm"):
        ExtractorSandbox(dataclasses.replace(SIFT.description, version=99)).extract(PHOTOS)
    assert not workers()
