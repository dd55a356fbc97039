import gzip
import io
import json
import random
import re
import struct
import sys
import tracemalloc
import types

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mediastorm.errors import InputError
from mediastorm.io.files import reader
from mediastorm.io.files.formats import find_files
from mediastorm.io.files.source import open_source
from mediastorm.records.spec import Spec
from support.files import read

MATRIX = np.random.default_rng(0).integers(1, 256, (120, 6)).astype(np.float32)


def written(write):
    def encode(matrix):
        file = io.BytesIO()
        write(file, matrix)
        return file.getvalue()

    return encode


def vecs(matrix, kind="<f4", order="<"):
    return b"".join(struct.pack(f"{order}i", len(row)) + np.asarray(row, kind).tobytes() for row in matrix)


def table(matrix):
    return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])})


def arrow(new):
    def write(file, matrix):
        with new(file, table(matrix).schema) as writer:
            writer.write_table(table(matrix), max(7, len(matrix) // 20))

    return written(write)


def hdf5(file, matrix):
    with h5py.File(file, "w") as sets:
        sets["train"], sets["test"], sets["neighbors"] = matrix, matrix, np.zeros((len(matrix), 3), int)


FORMATS = {
    "a.npy": written(np.save),
    "fortran.npy": written(lambda file, matrix: np.save(file, np.asfortranarray(matrix.astype(">f8")))),
    "a.npz": written(np.savez_compressed),
    "fortran.npz": written(lambda file, matrix: np.savez(file, x=np.asfortranarray(matrix), note=np.zeros(2))),
    "a.fvecs": vecs,
    "big-endian.fvecs": lambda matrix: vecs(matrix, ">f4", ">"),
    "a.bvecs": lambda matrix: vecs(matrix, "u1"),
    "a.fbin": lambda matrix: struct.pack("<II", *matrix.shape) + matrix.tobytes(),
    "a.u8bin": lambda matrix: struct.pack("<II", *matrix.shape) + matrix.astype("u1").tobytes(),
    "a.hdf5": written(hdf5),
    "a.parquet": written(lambda file, matrix: pq.write_table(table(matrix), file)),
    "wide.parquet": written(lambda file, matrix: pd.DataFrame(matrix).add_prefix("dim_").to_parquet(file)),
    "a.arrow": arrow(pa.ipc.new_file),
    "a.arrows": arrow(pa.ipc.new_stream),
    "a.json": lambda matrix: json.dumps([{"vector": row} for row in matrix.tolist()], indent=1).encode(),
    "bare.json": lambda matrix: json.dumps(matrix.tolist()).encode(),
    "a.jsonl": lambda matrix: "".join(json.dumps({"emb": row}) + "\n" for row in matrix.tolist()).encode(),
    "A.CSV": written(lambda file, matrix: pd.DataFrame(matrix).to_csv(file)),
    "a.tsv": written(lambda file, matrix: np.savetxt(file, matrix, delimiter="\t")),
}
WITH_FOOTER = ("a.npz", "fortran.npz", "a.hdf5", "a.parquet", "wide.parquet", "fortran.npy")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 50 * 64)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_vectors(tmp_path, name, zipped):
    path = tmp_path / (name + ".gz" * zipped)
    path.write_bytes((gzip.compress if zipped else bytes)(FORMATS[name](MATRIX)))
    records, refusals = read(path)
    assert ([record["vector"] for record in records], refusals) == (MATRIX.tolist(), [])
    assert all(re.fullmatch(rf"{path.name}@[0-9a-f]{{16}}:{row}", record["id"]) for row, record in enumerate(records))
    with open_source(path) as source:
        assert source.guess() == (6, "uint8" if name in ("a.bvecs", "a.u8bin") else "float32", False)
        assert np.array_equal(np.concatenate(list(source.vectors())), MATRIX)
        assert np.array_equal(np.concatenate(list(source.queries(Spec(6, "uint8")))), MATRIX)


@pytest.mark.parametrize("name", [name for name in FORMATS if name != "big-endian.fvecs"])
def test_standard_input_is_known_by_its_content(monkeypatch, name):
    monkeypatch.setattr(sys, "stdin", types.SimpleNamespace(buffer=io.BytesIO(FORMATS[name](MATRIX))))
    records, _ = read("-")
    assert [record["vector"] for record in records] == MATRIX.tolist()
    assert records[0]["id"].startswith("stdin@")


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_file_gives_its_whole_rows_and_says_where_it_ends(tmp_path, name, zipped):
    data = (gzip.compress if zipped else bytes)(FORMATS[name](MATRIX))
    (path := tmp_path / name).write_bytes(data[: len(data) * 3 // 4 - 33])
    records = []
    with pytest.raises(InputError, match=r"cut short.*it ends .*\d"):
        read(path, Spec(6), records)
    assert [record["vector"] for record in records] == MATRIX.tolist()[: len(records)]
    assert len(records) > 40 or name in WITH_FOOTER


@pytest.mark.parametrize("name", FORMATS)
def test_a_damaged_file_raises_nothing_but_input_errors(tmp_path, name):
    chance, clean, noticed = random.Random(name), FORMATS[name](MATRIX[:4]), 0
    for _ in range(40):
        data = bytearray(clean)
        for _ in range(3):
            data[chance.randrange(len(data))] = chance.choice(b'\0\xff",\n[{' + bytes([chance.randrange(256)]))
        (path := tmp_path / name).write_bytes(data)
        try:
            noticed += bool(read(path)[1])
        except InputError as error:
            noticed += name in str(error)
    assert noticed


@pytest.mark.parametrize("name", ["a.npy", "a.fvecs", "a.u8bin", "a.hdf5", "a.parquet", "a.arrow", "a.tsv"])
def test_a_file_of_another_dimension_is_refused_at_once(tmp_path, name):
    (path := tmp_path / name).write_bytes(FORMATS[name](MATRIX))
    with open_source(path) as source, pytest.raises(InputError, match="6 dimensions, but the collection holds 5"):
        source.records(Spec(5))


@pytest.mark.parametrize("name", ["a.npy", "fortran.npz", "a.fbin", "a.parquet", "a.arrows"])
def test_a_large_file_is_read_in_bounded_memory(tmp_path, monkeypatch, name):
    monkeypatch.setattr(reader, "BLOCK_BYTES", 2**18)
    matrix = np.random.default_rng(0).random((60_000, 128), np.float32)
    (path := tmp_path / name).write_bytes(FORMATS[name](matrix))
    rows, arrow_bytes, before = 0, 0, pa.total_allocated_bytes()
    tracemalloc.start()
    with open_source(path) as source:
        for records, _, _ in source.records(Spec(128)):
            rows, arrow_bytes = rows + len(records), max(arrow_bytes, pa.total_allocated_bytes() - before)
    python_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == len(matrix)
    assert python_bytes + arrow_bytes < matrix.nbytes / 2


def test_an_odd_row_of_a_vecs_file_is_refused_alone(tmp_path):
    (path := tmp_path / "a.fvecs").write_bytes(vecs([[9], [1, 2], [3, 4], [9, 9, 9], [np.nan, 1], [5, 6]]))
    records, refusals = read(path, Spec(2))
    assert [record["vector"] for record in records] == [[1, 2], [3, 4], [5, 6]]
    assert [refusal.source for refusal in refusals] == [f"{path} row {row}" for row in (0, 3, 4)]


@pytest.mark.parametrize("name", ["a.npy", "fortran.npy", "a.fbin"])
def test_vectors_that_the_header_does_not_count_are_not_lost_in_silence(tmp_path, name):
    (path := tmp_path / name).write_bytes(2 * FORMATS[name](MATRIX))
    with pytest.raises(InputError, match="goes on after the 120 vectors"):
        read(path, into=(records := []))
    assert len(records) == 120


@pytest.mark.parametrize("option", ["id_column", "vector_column"])
@pytest.mark.parametrize("name", ["a.npy", "a.fvecs", "a.fbin", "bare.json", "a.tsv"])
def test_a_column_cannot_be_chosen_in_a_file_that_has_none(tmp_path, name, option):
    (path := tmp_path / name).write_bytes(FORMATS[name](MATRIX))
    with pytest.raises(InputError, match="column"):
        read(path, **{option: "x"})


def test_new_content_under_an_old_name_gets_new_ids(tmp_path):
    ids = []
    for matrix in (MATRIX, MATRIX, MATRIX + 1):
        np.save(tmp_path / "batch.npy", matrix)
        ids.append(read(tmp_path / "batch.npy")[0][0]["id"])
    assert ids[0] == ids[1] != ids[2]


def test_an_npz_file_may_have_ids_and_tags(tmp_path):
    np.savez(tmp_path / "a.npz", embeddings=np.ones((1, 2), "f2"), ids=["007"], year=[2020], version=[4])
    assert read(tmp_path / "a.npz")[0] == [{"id": "007", "vector": [1, 1], "version": 4, "tags": {"year": 2020}}]


def test_pickles_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, None]]))
    np.savez(tmp_path / "a.npz", vectors=MATRIX[:1], ids=np.array(["a"], object))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(InputError, match="never unpickled"):
            read(tmp_path / name)


@pytest.mark.parametrize("write", ["to_parquet", "to_csv", "to_json"])
def test_columns_can_be_chosen(tmp_path, write):
    frame = pd.DataFrame({"id": [1], "sku": ["007"], "text": [[1.0, 2.0]], "image": [[3.0, 4.0]]})
    options = {"orient": "records"} if write == "to_json" else {}
    getattr(frame, write)(path := tmp_path / f"a.{write[3:]}", **options)
    expected = [{"id": "007", "vector": [3, 4], "tags": {"original_id": 1}}]
    assert read(path, vector_column="Image", id_column="sku") == (expected, [])
    for columns in ({}, {"vector_column": "nope"}):
        with pytest.raises(InputError, match="--vector-column"):
            read(path, **columns)


def test_the_public_samples_agree(shared):
    readable, skipped = find_files([shared / "data/vectors/sift5k"])
    assert sorted(path.suffix for path in skipped) == [".ibin", ".ivecs", ".txt"]
    with h5py.File(shared / "data/vectors/sift5k/sift5k-128-euclidean.hdf5") as sets:
        train, test = sets["train"][:], sets["test"][:]
    assert len(readable) == 7
    for path in readable:
        with open_source(path) as source:
            vectors = np.concatenate([records.vectors for records, _, _ in source.records(Spec(128, "uint8"))])
            queries = np.concatenate(list(source.queries(Spec(128))))
        assert np.array_equal(vectors, test if "query" in path.name else train)
        assert np.array_equal(queries, train if "base" in path.name else test)


def test_folders_are_walked_once_and_in_order(tmp_path):
    for name in ("b/2.csv.gz", "b/1.NPY", "a.jsonl", ".hidden.npy", ".git/x.json", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    (tmp_path / "b/self.npy").symlink_to(tmp_path / "b/self.npy")
    readable, skipped = ([str(path.relative_to(tmp_path)) for path in paths] for paths in find_files([tmp_path]))
    assert readable == ["a.jsonl", "b/1.NPY", "b/2.csv.gz"]
    assert skipped == [".git", ".hidden.npy", "b/self.npy", "notes.txt"]
    with pytest.raises(InputError, match=r"gone\.npy: No such file"):
        find_files([tmp_path / "gone.npy"])
