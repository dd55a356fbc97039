"""The bytes or the text of one input, whether it is a file, a gzipped file or a pipe."""

import contextlib
import functools
import gzip
import hashlib
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from mediastorm.errors import InputError, UsageError
from mediastorm.limits import MAX_BLANK_LINES, MAX_COPY_BYTES, MAX_LINE_CHARACTERS, MAX_UNPACK_RATIO

_GZIP_MAGIC = b"\x1f\x8b\x08"
_SMALL_COPY_BYTES = 128 * 2**20  # may unpack at any ratio
_BLANK = re.compile(r'[\s,;|"\x1a]*+')
_UNDECODED = re.compile("[\udc80-\udcff]")


class Content(contextlib.ExitStack):
    """Can be read many times, so a pipe is first copied to a temporary file, which lasts until it is closed."""

    def __init__(self, path: str | os.PathLike[str], encoding: str | None = None, name: str | None = None) -> None:
        super().__init__()
        stdin = os.fspath(path) == "-"
        self.name = name or ("stdin" if stdin else os.fspath(path).encode(errors="replace").decode())
        self.encoding = encoding or "utf-8"
        self.damage: str | None = None  # set when reading has met the end of a broken gzip stream
        self._raw: IO[bytes] | None = None
        self._path = Path(path)
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise UsageError(f"there is no encoding {encoding!r}; give --encoding one like utf-16 or cp1252") from None
        if stdin or not self._path.is_file():
            with contextlib.nullcontext(sys.stdin.buffer) if stdin else self._path.open("rb") as pipe:
                self._path = self.spool(pipe, packed=False)
        self.size = self._path.stat().st_size
        with self._path.open("rb") as raw:
            self.gzipped = raw.read(3) == _GZIP_MAGIC

    def spool(self, stream: IO[bytes], packed: bool = True) -> Path:
        """Copy the rest of a stream to the temporary folder."""
        folder, line = tempfile.gettempdir(), 0
        most = min(MAX_COPY_BYTES, shutil.disk_usage(folder).free * 9 // 10)
        try:
            with contextlib.ExitStack() as stack:
                copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="mediastorm-"))
                while chunk := stream.read(2**20):
                    size = copy.tell() + len(chunk)
                    # Whatever its format, real input has the end of a line or of a list, or else zero bytes.
                    line = 0 if any(end in chunk for end in b"\n\r]\0") and not chunk.isspace() else line + len(chunk)
                    if line > MAX_LINE_CHARACTERS and not packed:
                        raise self.too_long(f"from byte {size - line}")
                    if packed and size > max(_SMALL_COPY_BYTES, MAX_UNPACK_RATIO * self.share_read * self.size):
                        limit = f"more than {MAX_UNPACK_RATIO} times its size"
                        raise InputError(f"{self.name} unpacks to {limit}; if that is right, unpack it yourself")
                    if size > most:
                        raise OSError(0, f"the limit is {most >> 20:,} MiB (90% of its free space, and at most 1 TiB)")
                    copy.write(chunk)
                copy.flush()
                self.push(stack.pop_all())
        except OSError as error:
            raise InputError(
                f"{self.name} cannot be copied to the temporary folder {folder}: {error.strerror}; "
                "give it as an unpacked file, or set TMPDIR to a folder with more room"
            ) from None
        return Path(copy.name)

    @functools.cached_property
    def digest(self) -> str:
        with self._path.open("rb") as raw:
            return hashlib.file_digest(raw, "sha256").hexdigest()[:16]

    @functools.cached_property
    def plain_path(self) -> Path:
        """A file of the unpacked bytes, for formats that are not read from front to back."""
        with self.open() as stream:
            return self.spool(stream) if self.gzipped else self._path

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._path.open("rb") as raw:
            self._raw = raw
            yield io.BufferedReader(_Unzipped(raw, self), 2**16) if self.gzipped else raw

    @contextlib.contextmanager
    def open_text(self, newline: str | None = None) -> Iterator[IO[str]]:
        """A byte that does not decode is kept for `undecoded` to find, so that it costs only its own row."""
        try:
            with self.open() as stream:
                yield io.TextIOWrapper(stream, self.encoding, "surrogateescape", newline)
        except UnicodeError:
            raise self.not_text(self.name) from None

    def lines(self, newline: str | None = None) -> Iterator[str]:
        """Without byte-order marks, which files joined with cat also have further down."""
        blank = 0
        with self.open_text(newline) as text:
            for number, line in enumerate(iter(functools.partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise self.too_long(f"line {number}")
                line = line.lstrip("\ufeff")
                blank += 1 + len(line) // 100 if _BLANK.fullmatch(line) else -10
                if blank > MAX_BLANK_LINES:
                    raise InputError(f"{self.name} line {number} passes the limit of {MAX_BLANK_LINES:,} blank lines")
                yield line

    def undecoded(self, text: str, what: str = "it") -> InputError | None:
        return self.not_text(what) if not text.isascii() and _UNDECODED.search(text) else None

    @property
    def share_read(self) -> float:
        return 1.0 if self._raw is None or self._raw.closed else min(1.0, self._raw.tell() / max(1, self.size))

    def not_text(self, what: str) -> InputError:
        return InputError(f"{what} is not {self.encoding} text; name the file's --encoding, such as cp1252 or utf-16")

    def too_long(self, where: str) -> InputError:
        limit = f"more than {MAX_LINE_CHARACTERS:,} characters"
        return InputError(f"{self.name} {where} runs on for {limit} and ends no record; write a record on each line")

    def ends_early(self, where: str) -> InputError:
        cause = f" ({self.damage})" if self.damage else ""
        return InputError(f"{self.name} is cut short: it ends {where}{cause}; copy or write the file again")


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
