"""Poison messages. One that stopped a job would stop it again at every replay, so its failure becomes a refusal."""

import logging
from collections.abc import Mapping
from types import TracebackType
from typing import Any

import orjson

from mediastorm.errors import InputError, MediastormError, UsageError
from mediastorm.records.answers import Refusal

SMALL_MESSAGE_BYTES = 8 * 2**10  # fits on every topic that we write to


class _Blame:
    def __init__(self) -> None:
        self._logged: set[type] = set()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if not isinstance(error, Exception) or isinstance(error, InputError) or _is_outage(error):
            return
        if isinstance(error, UsageError):
            raise InputError(str(error)) from error
        if type(error) not in self._logged:
            self._logged.add(type(error))
            logging.error("a message is refused for an unforeseen error", exc_info=error)
        raise InputError(
            f"it could not be processed ({type(error).__name__}: {str(error)[:200]!a}); check it, and send it again"
        ) from error


# Around the work on one message: whatever that raises comes out as an InputError, unless it is an outage, after which
# the job starts again and loses nothing. Flink's state fails with plain errors, so it must be used outside.
blaming_the_message = _Blame()


def _is_outage(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno is not None  # Arrow and Pillow raise one without a number for bad data
    return isinstance(error, MediastormError | ImportError) and not isinstance(error, UsageError)


def encode_refusal(refusal: Refusal | Mapping[str, Any]) -> bytes:
    """As JSON that any topic takes: broken Unicode is escaped, and a text that is too long loses its middle."""
    fields = vars(refusal) if isinstance(refusal, Refusal) else dict(refusal)
    texts = {key: text.encode(errors="backslashreplace").decode() for key, text in fields.items() if type(text) is str}
    while len(encoded := orjson.dumps(fields | texts)) > SMALL_MESSAGE_BYTES:
        key, text = max(texts.items(), key=lambda item: len(item[1]))
        kept = min(len(text), SMALL_MESSAGE_BYTES) // 4
        texts[key] = f"{text[:kept]}...{text[-kept:]}"
    return encoded
