"""The bytes of one input, whether it is a file, a gzipped file or a pipe."""

import codecs
import contextlib
import functools
import gzip
import hashlib
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from mediastorm.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b\x08"
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)

# Undecodable bytes become a lone surrogate, for which the checks refuse just that record.
codecs.register_error("mediastorm-mark", lambda error: ("\udcff", error.end))


class Content:
    """Can be read many times, so a pipe is first copied to a temporary file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        stdin = os.fspath(path) == "-"
        self.name = "stdin" if stdin else os.fspath(path).encode(errors="replace").decode()
        self.damage: str | None = None  # set when reading has met the end of a broken gzip stream
        self._spools = contextlib.ExitStack()
        self._raw: IO[bytes] | None = None
        self._path = Path(path)
        if stdin:
            self._path = self.spool(sys.stdin.buffer)
        elif not self._path.is_file():
            with self._path.open("rb") as pipe:
                self._path = self.spool(pipe)
        self.size = self._path.stat().st_size
        with self._path.open("rb") as raw:
            self.gzipped = raw.read(3) == _GZIP_MAGIC

    def close(self) -> None:
        self._spools.close()

    def spool(self, stream: IO[bytes]) -> Path:
        """Copy the rest of a stream to a file that lasts until `close`."""
        copy = self._spools.enter_context(tempfile.NamedTemporaryFile(prefix="mediastorm-"))  # noqa: SIM115
        shutil.copyfileobj(stream, copy, 2**20)
        copy.flush()
        return Path(copy.name)

    @functools.cached_property
    def digest(self) -> str:
        with self._path.open("rb") as raw:
            return hashlib.file_digest(raw, "sha256").hexdigest()[:16]

    @functools.cached_property
    def plain_path(self) -> Path:
        """A file of the unpacked bytes, for formats that are not read from front to back."""
        if not self.gzipped:
            return self._path
        with self.open() as stream:
            return self.spool(stream)

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._path.open("rb") as raw:
            self._raw = raw
            yield io.BufferedReader(_Unzipped(raw, self), 2**16) if self.gzipped else raw

    @contextlib.contextmanager
    def open_text(self, newline: str | None) -> Iterator[IO[str]]:
        encoding = text_encoding(self.head(64))
        with self.open() as stream:
            yield io.TextIOWrapper(stream, encoding, "mediastorm-mark", newline)

    @property
    def share_read(self) -> float:
        return 1.0 if self._raw is None or self._raw.closed else min(1.0, self._raw.tell() / max(1, self.size))

    def ends_early(self, where: str) -> InputError:
        cause = f" ({self.damage})" if self.damage else ""
        return InputError(f"{self.name} is cut short: it ends {where}{cause}; copy or write the file again")


def text_encoding(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    for encoding, low, high in (("utf-16-le", head[::2], head[1::2]), ("utf-16-be", head[1::2], head[::2])):
        if 0 not in low and high.count(0) > len(high) / 2:
            return encoding
    return "utf-8-sig"


class _Unzipped(io.RawIOBase):
    """Ends where the gzip stream breaks, so that the rows before that are not lost in a buffer."""

    def __init__(self, raw: IO[bytes], content: Content) -> None:
        self._gzip = gzip.GzipFile(fileobj=raw)
        self._content = content
        self._broken = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = b"" if self._broken else self._gzip.read1(len(buffer))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self._broken, data = True, b""
            self._content.damage = "its gzip stream stops there" if isinstance(error, EOFError) else f"gzip: {error}"
        buffer[: len(data)] = data
        return len(data)
