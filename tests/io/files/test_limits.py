import gzip
import io
import shutil
import sys
import tempfile
import types

import numpy as np
import pytest

from mediastorm.errors import InputError
from mediastorm.io.files import content, json_files
from mediastorm.io.files.named_columns import Sheet
from mediastorm.records.spec import Spec
from support.files import read

RECORD = b'{"id": "a", "vector": [1, 2]}'
TABLE = b"id,v0,v1\na,1,2\n"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Small limits, and a temporary folder that must be left empty."""
    monkeypatch.setattr(content, "MAX_BLANK_LINES", 1000)
    monkeypatch.setattr(content, "_SMALL_COPY_BYTES", 2**20)
    for module in (content, json_files):
        monkeypatch.setattr(module, "MAX_LINE_CHARACTERS", 2**21)
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


def endless(monkeypatch, unit):
    stream = io.BytesIO()
    stream.read = lambda size: unit * (size // len(unit))
    monkeypatch.setattr(sys, "stdin", types.SimpleNamespace(buffer=stream))


@pytest.mark.parametrize(
    ("name", "start", "blank"),
    [
        ("a.csv", b"", b"\n"),
        ("a.csv", TABLE, b",,\r\n"),
        ("a.csv", TABLE, b" " * 5000 + b"\n"),
        ("a.jsonl", RECORD, b"\n"),
        ("a.json", b"[" + RECORD, b"\n"),
        ("a.json", b"", b" \n"),
    ],
    ids=range(6),
)
def test_a_gzip_of_blank_lines_is_refused(tmp_path, name, start, blank):
    (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress(start + blank * (2**23 // len(blank)), 1))
    with pytest.raises(InputError, match=r"limit of 1,000 blank lines|runs on for more than 2,097,152"):
        read(path, Spec(2))


def test_blank_lines_between_rows_have_no_limit_but_one_row_does_not_reset_it(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(TABLE + b"b,1,2\n\n\n" * 2000)
    assert len(read(path)[0]) == 2001
    path.write_bytes(TABLE + (b"b,1,2" + b"\n" * 900) * 3)
    with pytest.raises(InputError, match="blank lines"):
        read(path)
    with pytest.raises(InputError, match="blank lines"):
        Sheet(path, ["id"], None)


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.csv", TABLE + b"b,"), ("a.jsonl", RECORD + b"\n\n["), ("a.json", b"[\n" + RECORD + b',\n"')],
)
def test_an_overlong_line_is_named(tmp_path, name, start):
    (path := tmp_path / name).write_bytes(start + b"1" * 2**23)
    with pytest.raises(InputError, match=r"line 3 runs on for more than 2,097,152 characters"):
        read(path, Spec(2))


@pytest.mark.parametrize("unit", [b"1", b"\n"])
def test_an_endless_line_or_blank_on_standard_input_is_refused(monkeypatch, unit):
    endless(monkeypatch, unit)
    with pytest.raises(InputError, match=r"stdin .* more than 2,097,152 characters"):
        read("-")


def test_standard_input_never_fills_the_temporary_folder(monkeypatch, scratch):
    endless(monkeypatch, RECORD + b"\n")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10 * 2**20))
    with pytest.raises(InputError, match=rf"temporary folder {scratch}: the limit is 9 MiB.* TMPDIR"):
        read("-")


def test_a_bomb_is_refused_at_once_and_sparse_vectors_are_not(tmp_path):
    (path := tmp_path / "a.parquet.gz").write_bytes(gzip.compress(b"PAR1") + gzip.compress(bytes(2**22)) * 1000)
    with pytest.raises(InputError, match="unpacks to more than 500 times its size"):
        read(path)
    random, file = np.random.default_rng(0), io.BytesIO()
    np.savez(file, vectors=(random.random((4000, 256)) < 0.01).astype(np.float32))
    (path := tmp_path / "a.npz.gz").write_bytes(gzip.compress(file.getvalue(), 6))
    assert len(read(path)[0]) == 4000
