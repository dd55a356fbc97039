"""A table of readings: a row for each time, a column for each source, and perhaps columns of labels."""

import collections
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mediastorm.errors import InputError
from mediastorm.io.files import cells
from mediastorm.io.files.named_columns import Sheet, name_key
from mediastorm.shed import times
from mediastorm.shed.algorithm.model import ShedOptions

_TIME_NAMES = ("time", "timestamp", "datetime", "date time", "date")
_TRUTHS = {"true": 1.0, "false": 0.0}
# These stand for no reading, but are good names for a class.
_NO_LABEL = cells.MISSING - {"none", "-"}
_REFUSALS_KEPT = 20


class ReadingsTable:
    """`cameras` says of each source whether its cells are paths of frames. Faults are counted, and the first kept."""

    def __init__(
        self, path: Path, cameras: Mapping[str, bool], options: ShedOptions, encoding: str | None = None
    ) -> None:
        self.path = path
        self.counts: collections.Counter[str] = collections.Counter()
        self.refusals: list[str] = []
        self.dated = False
        self._cameras = cameras
        self._sheet = sheet = Sheet(path, [*cameras, options.time or "time"], encoding)
        numeric = [name for name, camera in cameras.items() if not camera and sheet.has(name)]
        sample = (cell for name in numeric[:100] for cell in sheet.column(name)[:200])
        self._mark = cells.decimal_mark(sample, sheet.delimiter)
        for line, reason in sheet.faults.items():
            self._refuse("unreadable", line, reason)
        self.time_column = options.time or next((name for name in _TIME_NAMES if self._is_spare(name)), "")
        self.seconds = self._read_times(options.dates) if self.time_column else None
        if not sheet.rows or (self.seconds is not None and np.isnan(self.seconds).all()):
            raise InputError(self.refusals[0] if self.refusals else f"{path} has no rows below its header")
        self.steps = np.zeros(0, int)
        self._slots: list[tuple[int, int]] = []

    def has(self, name: str) -> bool:
        return self._sheet.has(name)

    def usual_step(self) -> float:
        """The median time between rows, rounded."""
        if self.seconds is None or not len(gaps := np.diff(np.unique(self.seconds[np.isfinite(self.seconds)]))):
            return 1.0
        usual = float(np.quantile(gaps, 0.5, method="lower"))
        return float(round(usual)) if usual >= 10 else max(float(f"{usual:.3g}"), 0.001)

    def align(self, options: ShedOptions) -> None:
        """Put the rows in steps. `steps` then lists those that have a row, and columns have an entry for each."""
        if self.seconds is None:
            timed = {row: row for row in range(len(self._sheet.rows))}
        else:
            timed = {row: options.step_of(time) for row, time in enumerate(self.seconds) if math.isfinite(time)}
        self.steps, slots = np.unique(list(timed.values()), return_inverse=True)
        self._slots = list(zip(timed, slots.tolist(), strict=True))
        if len(timed) > 10 and len(self.steps) == 1:
            raise InputError(
                f"{self.path}: every row falls in one step of {options.step:g} s; change step, or if its times are "
                "a spreadsheet's day numbers, format them as dates and save it again"
            )

    def readings(self, name: str) -> list[Any]:
        """A source's number or path in each step, or None. Of two in one step, the first stands."""
        texts = self._sheet.column(name)
        mark = cells.decimal_mark(texts[:2000], "") or self._mark
        column: list[Any] = [None] * len(self.steps)
        for row, slot in self._slots:
            text, line = texts[row], self._sheet.lines[row]
            if cells.is_missing(text):
                continue
            if column[slot] is not None:
                self._refuse("repeated", line, f"{name} already has a reading in this step, and the first one stands")
            elif self._cameras[name]:
                column[slot] = str(self.path.parent / text.replace("\\", "/"))
            elif (value := self._number(text, mark, line)) is None:
                self._refuse("not_numeric", line, f"{name} is {text!r:.80}, which is not a number")
            else:
                column[slot] = value
        return column

    def labels(self, name: str) -> list[str | None]:
        """The label in each step, or None."""
        texts = self._sheet.column(name)
        column: list[str | None] = [None] * len(self.steps)
        for row, slot in reversed(self._slots):
            if texts[row].lower() not in _NO_LABEL:
                column[slot] = texts[row]
        return column

    def note(self, count: str, fault: str) -> None:
        self.counts[count] += 1
        if len(self.refusals) < _REFUSALS_KEPT:
            self.refusals.append(fault)

    def _is_spare(self, name: str) -> bool:
        return self.has(name) and name not in map(name_key, self._cameras)

    def _read_times(self, order: str) -> np.ndarray:
        texts = self._sheet.column(self.time_column)
        if name_key(self.time_column) == "time" and self.has("date") and all(len(text) < 13 for text in texts):
            texts = [f"{date} {text}".strip() for date, text in zip(self._sheet.column("date"), texts, strict=True)]
        order = order or times.date_order(texts)
        # One number among dates, as in a row of totals, is no time.
        self.dated = 2 * sum(map(cells.is_number, texts)) < sum(map(bool, texts))
        mark = cells.decimal_mark(texts[:2000], "") or self._mark
        seconds = np.full(len(texts), np.nan)
        for row, (text, line) in enumerate(zip(texts, self._sheet.lines, strict=True)):
            try:
                if cells.is_missing(text) or (self.dated and cells.is_number(text)):
                    raise InputError(f"it has no {'date' if text else 'time'}")
                number = None if self.dated else self._number(text, mark, line)
                seconds[row] = times.seconds_of_date(text, order) if number is None else times.seconds_of_number(number)
            except times.AmbiguousDateError as error:
                raise InputError(f"{self.path} line {line}: {error}") from None
            except InputError as error:
                self._refuse("unreadable", line, str(error))
        return seconds

    def _number(self, text: str, mark: str | None, line: int) -> float | None:
        try:
            value = cells.number(text, mark)
        except InputError as error:
            raise InputError(f"{self.path} line {line}: {error}") from None
        if isinstance(value, str):
            return _TRUTHS.get(text.lower())
        return float(value) if math.isfinite(value) else None

    def _refuse(self, count: str, line: int, reason: str) -> None:
        self.note(count, f"{self.path} line {line}: {reason}")


def label_key(label: object) -> str:
    """1, 1.0 and "1" are one class, and so are Yes and yes."""
    text = str(label)
    if cells.is_number(text) and not cells.is_code(text):
        return f"{float(cells.number(text, ',' if ',' in text else '.')):.15g}"
    return name_key(text)


def class_numbers(labels: Iterable[str | None], classes: Iterable[object]) -> np.ndarray:
    """Each label's place in `classes`; -1 where there is no label, and -2 where it is another."""
    places = {label_key(name): place for place, name in enumerate(classes)}
    labels = list(labels)
    numbers = {label: -1 if label is None else places.get(label_key(label), -2) for label in set(labels)}
    return np.array([numbers[label] for label in labels])
