import csv
import json

import numpy as np
import pytest
from hypothesis import given, settings

from mediastorm.errors import MediastormError, UsageError
from mediastorm.io.files.export import write_records
from mediastorm.records.parsing.objects import check_objects
from mediastorm.records.spec import Spec
from support.files import read
from support.records import as_dicts, record_lists

SUFFIXES = [".parquet", ".arrow", ".jsonl", ".json", ".csv", ".tsv.gz"]


def checked(objects, spec):
    records, refusals = check_objects(objects, spec, str)
    assert not refusals
    return records


@settings(max_examples=40)
@given(record_lists())
def test_an_export_reads_back_the_same(tmp_path, objects):
    spec = Spec(2, "uint8", versioned=True)
    for suffix in SUFFIXES:
        path = tmp_path / f"a{suffix}"
        assert write_records(path, spec, [checked(objects[:2], spec), checked(objects[2:], spec)]) == len(objects)
        records, refusals = read(path, spec)
        assert (records, refusals) == (objects, [])
        assert json.dumps([r.get("tags") for r in records]) == json.dumps([r.get("tags") for r in objects])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_bit_of_a_float_is_lost(tmp_path, suffix, dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(8192), dtype)
    spec = Spec(100, dtype)
    records = checked([{"id": "a", "vectors": values[np.isfinite(values)][:1900].reshape(-1, 100)}], spec)
    write_records(tmp_path / f"a{suffix}", spec, [records])
    assert read(tmp_path / f"a{suffix}", spec) == (as_dicts(records, spec), [])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_empty_export_can_be_read(tmp_path, suffix):
    assert write_records(tmp_path / f"a{suffix}", Spec(2), []) == 0
    assert read(tmp_path / f"a{suffix}", Spec(2)) == ([], [])


def test_exported_text_stays_text_in_a_spreadsheet(tmp_path):
    risky = ["=cmd|' /C calc'!A0", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "007", "1e5", "1/2", "TRUE", "SEPT2", "'a"]
    objects = [{"id": id_, "vector": [-1], "tags": {"=a": "=b"}} for id_ in [*risky, "plain"]]
    write_records(tmp_path / "a.csv", Spec(1), [checked(objects, Spec(1))])
    with (tmp_path / "a.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == [f"'{id_}" for id_ in risky] + ["plain"]
    assert {(row["vector"][0], row["tags"][0]) for row in rows} == {("[", "{")}
    assert read(tmp_path / "a.csv") == (objects, [])


def test_an_apostrophe_in_another_file_is_kept(tmp_path):
    (tmp_path / "a.csv").write_text("id,vector\n'90s,[1]\n")
    assert read(tmp_path / "a.csv")[0][0]["id"] == "'90s"


def test_a_format_without_ids_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"\.parquet, \.arrow, \.jsonl"):
        write_records(tmp_path / "a.npy", Spec(2), [])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failed_export_leaves_the_old_file(tmp_path, suffix):
    def blocks():
        yield checked([{"id": "a", "vector": [1]}], Spec(1))
        raise OSError(28, "No space left on device")

    (path := tmp_path / f"a{suffix}").write_text("old")
    with pytest.raises(MediastormError, match="was not written: No space"):
        write_records(path, Spec(1), blocks())
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
