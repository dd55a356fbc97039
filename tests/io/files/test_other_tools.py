"""Tables as other tools write them by default, and columns that are renamed or left out."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

FRAME = pd.DataFrame({"id": ["a", "b"], "embedding": [[0.5, 1.0], [1.5, 2.0]], "site": ["x", "y"]})
WRITERS = {
    "parquet": pd.DataFrame.to_parquet,
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "json": pd.DataFrame.to_json,
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def contents(collection):
    return {one.id: (one.vector.tolist(), one.tags) for one in collection.get([id for id, _ in collection.records()])}


@pytest.mark.parametrize("orient", [None, "index", "records", "table"])
@pytest.mark.parametrize("indexed", [False, True])
def test_the_json_of_pandas(home, tmp_path, orient, indexed):
    frame = FRAME.set_index("id") if indexed and orient != "records" else FRAME
    frame.to_json(tmp_path / "t.json", orient=orient, **{"index": indexed} if orient == "table" else {})
    home.collection("c").add(tmp_path / "t.json")
    assert contents(home.collection("c")) == {"a": ([0.5, 1], {"site": "x"}), "b": ([1.5, 2], {"site": "y"})}


def test_the_vectors_of_spark_ml(home, tmp_path):
    indices, values = (pa.list_(pa.field("element", kind, False)) for kind in (pa.int32(), pa.float64()))
    kind = pa.struct([("type", pa.int8()), ("size", pa.int32()), ("indices", indices), ("values", values)])
    rows = [{"type": 1, "values": [1.0, 2.0, 3.0]}, None]
    rows += [{"type": 0, "size": 3, "indices": [at], "values": [5.0]} for at in (2, 3)]
    pq.write_table(pa.table({"id": list("abcd"), "features": pa.array(rows, kind)}), tmp_path / "part-0.parquet")
    assert [one.id for one in home.collection("c").add(tmp_path / "part-0.parquet").refusals] == ["b", "d"]
    assert contents(home.collection("c")) == {"a": ([1, 2, 3], {}), "c": ([0, 0, 5], {})}


@pytest.mark.parametrize("suffix", WRITERS)
def test_columns_named_tags_and_version_that_are_neither(home, tmp_path, suffix):
    WRITERS[suffix](FRAME.assign(tags="cats,dogs", version="v1.2"), path := tmp_path / f"t.{suffix}")
    assert home.collection("c").add(path).indexed == 2
    assert home.collection("c").get("a")[0].tags == {"site": "x", "tags": "cats,dogs", "version": "v1.2"}


@pytest.mark.parametrize("suffix", WRITERS)
def test_columns_are_renamed_and_left_out(home, cli, tmp_path, suffix):
    frame = FRAME.rename(columns={"id": "key"}).assign(version=7, secret="s")
    WRITERS[suffix](frame, path := tmp_path / f"t.{suffix}")
    assert (
        cli("add", "c", path, "--rename", "key=id", "--rename", "version=edition", "--leave-out", "secret").status == 0
    )
    assert contents(home.collection("c"))["b"] == ([1.5, 2], {"site": "y", "edition": 7})
    assert "two columns of one name" in cli("add", "c", path, "--rename", "secret=site").err
    assert cli("add", "c", path, "--rename", "key").status == 2


def test_the_arrays_of_an_archive_are_renamed_and_left_out(home, tmp_path):
    np.savez(tmp_path / "t.npz", vectors=np.eye(2), key=["a", "b"], year=[1, 2], secret=[3, 4])
    home.collection("c").add(tmp_path / "t.npz", rename={"key": "id"}, leave_out=["secret"])
    assert contents(home.collection("c")) == {"a": ([1, 0], {"year": 1}), "b": ([0, 1], {"year": 2})}
