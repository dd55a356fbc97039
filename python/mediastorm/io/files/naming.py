"""Decide which of a table's columns hold the id and the vector."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from mediastorm.errors import InputError
from mediastorm.records.parsing.fields import find_fields, shown, text_name
from mediastorm.records.parsing.images import photo_column
from mediastorm.records.parsing.updates import UPDATE_FIELDS

EXPORT_HEADER = ["id", "vector", "vectors", "points", "tags"]

_NUMBERED = re.compile(r"(\D*?)(\d{1,5})(\D?)")


@dataclass(frozen=True)
class Choice:
    """The columns that the user named."""

    vector_column: str | None = None
    id_column: str | None = None
    texts: bool = False  # whether a column of text can stand in for the vector
    renamed: tuple[tuple[str, str | None], ...] = ()  # None leaves a column out
    photos: bool = False  # whether a column of images or of their paths can

    @property
    def names_any(self) -> bool:
        return self.vector_column is not None or self.id_column is not None or bool(self.renamed)


def lay_out(
    file: str, names: Sequence[str], lists: Collection[str], numbers: Collection[str], choice: Choice
) -> tuple[dict[str, str], list[str]]:
    """What a record calls each column that is kept, and the columns of a vector that has one for each dimension.

    `lists` are the columns that hold a list of numbers in each cell, and `numbers` those that hold one number.
    """
    if choice.renamed:
        return _lay_out_renamed(file, names, lists, numbers, choice)
    found = dict(find_fields(tuple(names)))
    kept = {name: name for name in names}
    if choice.id_column is not None:
        chosen = find_column(file, names, choice.id_column, "--id-column")
        found = {field: name for field, name in found.items() if name != chosen}
        if "id" in found:
            kept[found["id"]] = "original_id"
        found["id"] = chosen
    free = [name for name in names if name not in found.values()]
    vector: list[str] = []
    if choice.vector_column is not None:
        vector = _named_vector(file, names, choice.vector_column)
        others = {*lists, *(found.pop(field, None) for field in ("vector", "vectors"))}
        kept = {name: kept[name] for name in names if name not in others or name == found.get("points")}
        found = {field: name for field, name in found.items() if name not in vector}
    elif "vector" not in found and "vectors" not in found and not _needs_no_vector(free, choice):
        vector = _unnamed_vector(free, lists, numbers)
        if not vector and ("delete" not in found or set(free) & {*lists, *numbers}):
            if choice.texts:
                raise InputError(
                    f"{file} has no column named text, only {listed(names)}; rename the one with the words"
                )
            raise InputError(
                f"{file} has no column named vector or embedding, and it is not clear which of {listed(names)} "
                "hold the vector; name it with --vector-column NAME, or NAME,NAME,... for a column a dimension"
            )
    if len(vector) == 1 and vector[0] not in numbers:
        name = vector.pop()
        found["vectors" if name.strip().lower() == "vectors" else "vector"] = name
        kept[name] = name
    for name in vector:
        kept.pop(name, None)
    return kept | {name: field for field, name in found.items()}, vector


def _needs_no_vector(free: list[str], choice: Choice) -> bool:
    return bool(
        (choice.texts and text_name(free))
        or (choice.photos and photo_column(free) and not any(len(run) > 15 for run in numbered_runs(free)))
        or (free and UPDATE_FIELDS.issuperset(free))
    )


def _lay_out_renamed(
    file: str, names: Sequence[str], lists: Collection[str], numbers: Collection[str], choice: Choice
) -> tuple[dict[str, str], list[str]]:
    new = {find_column(file, names, old, "--rename" if to else "--leave-out"): to for old, to in choice.renamed}
    kept_names = [name for name in names if new.get(name, name) is not None]
    if len(olds := {new.get(name) or name: name for name in kept_names}) < len(kept_names):
        raise InputError(f"{file} would have two columns of one name after --rename; choose another, or leave one out")
    own_lists, own_numbers = ({name for name in olds if olds[name] in some} for some in (lists, numbers))
    kept, vector = lay_out(file, [*olds], own_lists, own_numbers, dataclasses.replace(choice, renamed=()))
    return {olds[name]: field for name, field in kept.items()}, [olds[name] for name in vector]


def find_column(file: str, names: Sequence[str], wanted: str, option: str) -> str:
    matches = [wanted] if wanted in names else [n for n in names if n.strip().lower() == wanted.strip().lower()]
    if not matches:
        raise InputError(f"{file} has no column {shown(wanted)}; give {option} one of {listed(names)}")
    return matches[0]


def numbered_runs(names: Sequence[str]) -> list[list[str]]:
    """Groups of names that differ only in a number, such as v0, v1, v2: each in the numbers' order, longest first."""
    runs = defaultdict(list)
    for name in names:
        if parts := _NUMBERED.fullmatch(name.strip().lower()):
            runs[parts[1], parts[3]].append((int(parts[2]), name))
    return sorted(([name for _, name in sorted(run)] for run in runs.values() if len(run) > 1), key=len, reverse=True)


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(shown, names[:12])) + (f" and {len(names) - 12} more" if len(names) > 12 else "")


def _named_vector(file: str, names: Sequence[str], wanted: str) -> list[str]:
    parts = [wanted] if wanted in names else wanted.split(",")
    if len(parts) == 1 and wanted.strip().lower() not in (name.strip().lower() for name in names):
        for run in numbered_runs(names):
            if run[0].strip().lower().rstrip("0123456789[]_-. ") == wanted.lower().rstrip("_-. "):
                return run
    return [find_column(file, names, part, "--vector-column") for part in parts]


def _unnamed_vector(free: list[str], lists: Collection[str], numbers: Collection[str]) -> list[str]:
    if candidates := [name for name in free if name in lists]:
        return candidates if len(candidates) == 1 else []
    runs = [run for run in numbered_runs(free) if 2 * sum(name in numbers for name in run) > len(run)]
    if runs:
        return runs[0] if len(runs) == 1 or len(runs[0]) > len(runs[1]) else []
    return free if all(name in numbers for name in free) else []
