"""A table of labelled photos or vectors."""

import contextlib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from mediastorm.errors import InputError
from mediastorm.filter.items import mean_vectors
from mediastorm.filter.stage_file import ChainOptions, Label
from mediastorm.io.files.cells import is_missing
from mediastorm.io.files.named_columns import Sheet, name_key
from mediastorm.io.files.source import open_source
from mediastorm.records.answers import Refusal
from mediastorm.records.spec import Spec
from mediastorm.toml_schema import advise

_FILE_COLUMNS = ("file", "path", "image", "photo", "filename", "file name", "image path")
_MOST_STRAYS = 0.05  # With more, a column is one of other labels, and not one of true and false with slips.
_TRUTHS = {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}
_HELD_OUT = {"train": False, "training": False} | dict.fromkeys(
    ("test", "val", "valid", "validation", "held-out", "held out", "holdout"), True
)


@dataclass(frozen=True)
class Labelled:
    sources: list[str]  # what to call each row in a message
    items: list[Path] | np.ndarray  # photos, or (rows, dim) vectors
    positive: np.ndarray  # (rows, stages) bool
    held_out: np.ndarray | None  # (rows,) bool, if the table says
    refusals: list[Refusal]


@dataclass(frozen=True)
class _LabelTable:
    sources: list[str]
    items: list[Path] | np.ndarray
    columns: dict[str, list[str]]
    refusals: list[Refusal]


def read_labels(
    path: Path,
    options: ChainOptions,
    stages: Mapping[str, Label],
    of_vectors: bool,
    encoding: str | None = None,
    to_train: bool = True,
) -> Labelled:
    """A row that cannot be used is left out, with its reason. Training needs both classes of each stage."""
    names = [label.column for label in stages.values()] + ([options.split] if options.split else [])
    table = _vectors(path, names, encoding) if of_vectors else _photos(path, names, options.file, encoding)
    if not table.sources:
        first = f" ({table.refusals[0].source}: {table.refusals[0].reason})" if table.refusals else ""
        raise InputError(f"{path} has no rows to learn from{first}")
    faults: dict[int, str] = {}
    for name, label in stages.items() if to_train else ():
        _check_classes(f"stage {name}: the column {label.column!r} of {path}", label, table.columns[label.column])
    positive = np.column_stack([positives(label, table.columns[label.column], faults) for label in stages.values()])
    parts = [_HELD_OUT.get(name_key(cell)) for cell in table.columns.get(options.split, [])]
    for row in (row for row, part in enumerate(parts) if part is None):
        faults.setdefault(row, f"its {options.split} is {table.columns[options.split][row]!r:.80}; give train or test")
    kept = [row for row in range(len(table.sources)) if row not in faults]
    return Labelled(
        [table.sources[row] for row in kept],
        table.items[kept] if isinstance(table.items, np.ndarray) else [table.items[row] for row in kept],
        positive[kept],
        np.array([parts[row] for row in kept], bool) if options.split else None,
        table.refusals + [Refusal(table.sources[row], faults[row]) for row in sorted(faults)],
    )


def _label_key(label: str) -> str:
    """Fruit and "fruit." are fruit, and 1, 1.0, TRUE and yes are one label."""
    key = name_key(label).removesuffix(".")
    with contextlib.suppress(ValueError, OverflowError):
        if not key.isdigit() and (number := float(key.replace(",", "."))) == int(number):
            return str(int(number))
    return _TRUTHS.get(key, key)


def positives(label: Label, cells: list[str], faults: dict[int, str]) -> np.ndarray:
    """Which should pass. The rows that do not say are noted in `faults`."""
    keys, listed = _keys(label, cells)
    for row, cell in enumerate(cells):
        if cell not in keys:
            faults.setdefault(row, f"it has no label in {label.column!r}")
        elif not (label.keep or label.drop) and keys[cell] not in ("0", "1"):
            faults.setdefault(row, f"its {label.column} is {cell!r:.80}; give true or false")
    return np.array([(keys.get(cell) in listed) != bool(label.drop) for cell in cells], bool)


def _keys(label: Label, cells: list[str]) -> tuple[dict[str, str], set[str]]:
    """The key of each cell that is a label, and the keys that the stage lists."""
    listed = {_label_key(one) for one in label.keep or label.drop} or {"1"}
    keys = {cell: _label_key(cell) for cell in set(cells)}
    return {cell: key for cell, key in keys.items() if not is_missing(cell) or key in (*listed, "none")}, listed


def _check_classes(where: str, label: Label, cells: list[str]) -> None:
    keys, listed = _keys(label, cells)
    if not (found := set(keys.values())):
        raise InputError(f"{where} is empty; fill in its labels")
    if not (label.keep or label.drop) and (others := found - {"0", "1"}):
        if sum(keys.get(cell) in others for cell in cells) > _MOST_STRAYS * len(cells):
            raise InputError(f'{where} is not true or false; say what passes, such as keep = ["{min(others):.80}"]')
        found -= others
    for one in label.keep or label.drop:
        if _label_key(one) not in found:
            raise InputError(f"{where} never has {one!r}; {advise(one, sorted(found))}")
    if not found - listed or not found & listed:
        raise InputError(f"{where} has one class only ({', '.join(sorted(found)):.200}); add rows of the other")


def _photos(path: Path, names: list[str], file_column: str, encoding: str | None) -> _LabelTable:
    candidates = [file_column] if file_column else _FILE_COLUMNS
    advice = ', and in the stage file name the column of photos with file = "COLUMN", or set features = "vector"'
    sheet = Sheet(path, [*candidates, *names], encoding, advice)
    if not (column := next(filter(sheet.has, candidates), None)):
        raise InputError(
            f"{path} has no column of photos named {' or '.join(candidates[:3])}; check its header{advice}"
        )
    columns, files = {name: sheet.column(name) for name in names}, sheet.column(column)
    return _LabelTable(
        [f"{path} line {line} ({file:.300})" for line, file in zip(sheet.lines, files, strict=True)],
        [_photo_path(path.parent, file) for file in files],
        columns,
        [Refusal(f"{path} line {line}", reason) for line, reason in sheet.faults.items()],
    )


def _photo_path(folder: Path, cell: str) -> Path:
    """Also finds a path that was written on Windows or macOS."""
    slashed = cell.replace("\\", "/").replace("\0", "")
    spellings = [cell.replace("\0", ""), *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))]
    with contextlib.suppress(OSError):
        return next((folder / each for each in spellings if (folder / each).exists()), folder / slashed)
    return folder / slashed


def _vectors(path: Path, names: list[str], encoding: str | None) -> _LabelTable:
    sources: list[str] = []
    refusals: list[Refusal] = []
    tags: list[dict[str, object]] = []
    with open_source(path, encoding=encoding) as source:
        dim, _, versioned = source.guess()
        blocks = [np.empty((0, dim), np.float32)]
        for records, refused, _ in source.records(Spec(dim, versioned=versioned)):
            records = records.take(np.flatnonzero(records.table.column("count").to_numpy()))
            sources += [f"{path}, id {id}" for id in records.table.column("id").to_pylist()]
            tags += [orjson.loads(text or "{}") for text in records.table.column("tags").to_pylist()]
            blocks.append(mean_vectors(records))
            refusals += refused
    present = {name_key(name): name for name in {name for row in tags for name in row}}
    for name in names:
        if tags and name_key(name) not in present:
            raise InputError(f"{path} has no column {name!r}; {advise(name, sorted(present.values()))}")
    columns = {name: [str(row.get(present[name_key(name)], "")) for row in tags] for name in names}
    return _LabelTable(sources, np.concatenate(blocks), columns, refusals)
