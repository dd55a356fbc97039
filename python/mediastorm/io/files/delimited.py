"""The rows of a CSV or TSV file as records."""

import contextlib
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator

from mediastorm.errors import InputError
from mediastorm.io.files import cells
from mediastorm.io.files.content import Content
from mediastorm.io.files.csv_table import CsvTable, filled
from mediastorm.io.files.naming import EXPORT_HEADER, Choice, lay_out, numbered_runs
from mediastorm.io.files.reader import Block, Reader, Rows, text_blocks
from mediastorm.records.parsing.fields import FIELDS, text_name
from mediastorm.records.parsing.images import PHOTO_COLUMNS, photo_column

_SAMPLE_CELLS, _SAMPLE_CHARACTERS = 30_000, 2**20
_TOTAL = re.compile(r"\s*(totals?|grand total|sum)[ :]*$", re.IGNORECASE)


class DelimitedReader(Reader):
    def __init__(self, content: Content, choice: Choice) -> None:
        super().__init__(content, choice)
        chosen = [choice.id_column or "id", *(choice.vector_column or "vector").split(","), *dict(choice.renamed)]
        fields = {*FIELDS, "embedding", *["text"] * choice.texts, *(name.strip().lower() for name in chosen)}
        fields |= {"update", *PHOTO_COLUMNS * choice.photos}
        self._table = table = CsvTable(content, lambda names: _known(names, fields), _is_data)
        if not table.line and not _begin_at_data(table):
            return
        samples = _sample(table)
        names = _names(content.name, table.header, samples) if table.header else _invented_names(content.name, samples)
        places = {name: at for at, name in enumerate(names) if name}
        lists = {name for name, at in places.items() if cells.mostly(cells.is_list, samples[at])}
        numbers = {name for name, at in places.items() if cells.mostly(cells.is_number, samples[at])}
        if not lists and not numbers:  # no vector in the sample, so only the names can tell
            numbers = {name for run in numbered_runs(list(places)) for name in run if not filled(samples[places[name]])}
        kept, spread = lay_out(content.name, list(places), lists, numbers, choice)
        self._spread = [places[name] for name in spread]
        self._mark = cells.decimal_mark((cell for at in self._spread for cell in samples[at]), table.delimiter)
        read: dict[str, Callable[[str], object]] = dict.fromkeys(("tags", "version", "delete"), cells.text)
        read |= dict.fromkeys(("vector", "vectors", *["points"] * ("vectors" in kept.values())), cells.vector)
        exported = [name.lower() for name in names[: len(EXPORT_HEADER)]] == EXPORT_HEADER
        read["id"] = cells.unguard_text if exported else str.strip if table.padded else str
        if choice.texts and (words := text_name(kept.values())):  # even if they look like numbers
            read[words] = cells.unguard_text if exported else cells.text
        if choice.photos and (paths := photo_column(kept.values())):
            read[paths] = cells.text
        self._columns = []
        for name, field in kept.items():
            reader = read.get(field) or cells.tag_reader(samples[places[name]], table.delimiter, self._mark)
            self._columns.append((places[name], field, reader))
        self.width = len(self._spread) or None
        self.width_advice = (
            ", or name the vector's columns with --vector-column A,B,..."
            if table.header
            else ", or add a header such as id,v0,v1,... if some columns are not part of the vector"
        )

    def blocks(self) -> Iterator[Block]:
        return text_blocks(self.content, self._records() if self._table.line else ())

    def _records(self) -> Rows:
        needed = [*self._spread, *(at for at, name, _ in self._columns if name in ("id", "vector"))]
        total = 0.0
        for row, line, text in self._table.rows(max(needed, default=0) + 1):
            try:
                if isinstance(row, InputError):
                    raise row
                record = {name: read(row[at]) for at, name, read in self._columns}
                if self._spread and any(values := [row[at] for at in self._spread]):
                    record["vector"] = vector = cells.numbers(values, self._mark)
                    first = 0 if isinstance(vector[0], str) else vector[0]
                    # A spreadsheet's row of sums would pass for a vector. The name alone may be a word's embedding.
                    if total and abs(first - total) < abs(total) / 1000 and _TOTAL.match(str(record.get("id"))):
                        raise InputError("it is the total of the rows above, not a record; delete the row")
                    total += first
                yield record, line, len(text)
            except InputError as error:
                yield error, line, len(text)


def _sample(table: CsvTable) -> list[list[str]]:
    """The first cells of each column."""
    rows, size = [], 0
    with contextlib.suppress(InputError):  # raised again after the rows before it
        for row, _, text in table.rows():
            rows += [row] if isinstance(row, list) else []
            if (size := size + len(text)) > _SAMPLE_CHARACTERS or len(rows) > max(20, _SAMPLE_CELLS // table.width):
                break
    return [[row[at] for row in rows] for at in range(table.width)]


def _known(names: list[str], fields: set[str]) -> int:
    """How much a row looks like a header. It may number its columns, but holds no other values."""
    numbers = list(filter(cells.is_number, names))
    if any(map(cells.is_list, names)) or not all(map(str.isdigit, numbers)) or len(set(numbers)) < len(numbers):
        return 0
    return sum(name.lower() in fields for name in names) + 2 * bool(not numbers and numbered_runs(names))


def _is_data(row: list[str]) -> bool:
    numbers = sum(map(cells.is_number, row))
    return any(map(cells.is_list, row)) or (numbers > 1 and 2 * numbers > filled(row))


def _begin_at_data(table: CsvTable) -> bool:
    """With no known name, the first row of numbers shows the delimiter and the header. False for an empty file."""
    starts = []
    for delimiter, top in table.tops.items():
        rows = [[cell.strip() for cell in row] for _, row in top]
        if (at := next((at for at, row in enumerate(rows) if _is_data(row)), None)) is not None:
            at, headed = _start(table.content.name, rows, at)
            starts.append((headed, delimiter, top[at:]))
    if starts:
        headed, delimiter, top = max(starts, key=lambda start: start[0])
        table.begin(delimiter, *top[0], headed)
        if not headed:
            table.width = statistics.mode(len(row) for _, row in top)
    elif any(table.tops.values()):
        raise InputError(
            f"{table.content.name} has neither a header that names a vector column nor rows of numbers; "
            "begin it with a line such as id,vector, or check its --encoding"
        )
    return bool(starts)


def _start(file: str, rows: list[list[str]], at: int) -> tuple[int, bool]:
    """From the first row of numbers to the first row that counts, and whether that is a header."""
    first, above, below = rows[at], rows[at - 1] if at else [], rows[at + 1 :]
    counted = [str(number) for number in range(len(first))]
    if first == counted and below:
        if all(cell.lstrip("-").isdigit() for row in below for cell in row):
            advice = "give it a header such as v0, v1, ..."
            raise InputError(
                f"{file} begins with 0, 1, ..., which may be a header, as pandas writes, or a vector; {advice}"
            )
        return at, True
    if len(first) > 1 and first[1:] == counted[:-1] and not first[0].isdigit():
        return at, not first[0] or not all(cell.isdigit() for row in below for cell in row[1:])
    # A row above that holds a number is a broken record and no title, unless it numbers the columns.
    numbers = [cell for cell in above if cells.is_number(cell.rstrip(",;"))]
    fits = len(above) == len(first) > 1 and filled(above[1:]) >= max(1, filled(first[1:]) - 1)
    if fits and all(map(str.isdigit, numbers)):
        return at - 1, True
    if numbers and len(above) > 1:
        return _start(file, rows, at - 1)
    return at, False


def _names(file: str, header: list[str], samples: list[list[str]]) -> list[str]:
    """The name of each column, or "" for one that says nothing."""
    names = header.copy()
    for column, (name, sample) in enumerate(zip(names, samples, strict=True)):
        if name and name != "Unnamed: 0":
            continue
        counts_rows = column == 0 and any(sample == [str(n + at) for at in range(len(sample))] for n in (0, 1))
        if counts_rows or not filled(sample):
            names[column] = ""
        elif column == 0 and "id" not in map(str.lower, names):
            names[column] = "id"  # the index of a data frame
        else:
            names[column] = f"column {column + 1}"
    if twice := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise InputError(f"{file} has two columns named {twice[0]!r}; rename one")
    return names


def _invented_names(file: str, samples: list[list[str]]) -> list[str]:
    names = []
    for column, sample in enumerate(samples):
        if not filled(sample):
            names.append("")
        elif cells.mostly(cells.is_list, sample):
            names.append("vector")
        else:
            coded = not any(names) and any(re.match(r"\s*0\d", cell) for cell in sample)
            names.append(f"v{column}" if cells.mostly(cells.is_number, sample) and not coded else "id")
    used = [name for name in names if name]
    if len(used) == 2 and used[1] == "vector":
        names[names.index(used[0])] = used[0] = "id"
    if "id" in used[1:] or ("vector" in used and used not in (["vector"], ["id", "vector"])):
        raise InputError(f"{file} has no header, and more than an id and a vector in a row; add a line of column names")
    return names
