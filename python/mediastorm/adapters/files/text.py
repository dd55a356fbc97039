"""The whole text of a file, in the encoding that it was saved in."""

import contextlib
from pathlib import Path

from mediastorm.adapters.files.content import Content, text_encoding
from mediastorm.errors import InputError
from mediastorm.limits import MAX_TEXT_FILE_BYTES


def read_text(path: Path) -> str:
    try:
        with contextlib.closing(Content(path)) as content, content.open() as stream:
            data = stream.read(MAX_TEXT_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None
    if content.damage:
        raise content.ends_early(f"after {len(data)} bytes")
    if len(data) > MAX_TEXT_FILE_BYTES:
        raise InputError(f"{path} holds more than {MAX_TEXT_FILE_BYTES // 2**20} MiB; use a part of it")
    if data.startswith((b"PK\x03\x04", b"PAR1", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a workbook or another binary file; save it as CSV")
    try:
        text = data.decode(text_encoding(data[:64]))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")
