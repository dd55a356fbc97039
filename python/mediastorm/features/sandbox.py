"""Decoding and extraction in a child process, so that a decoder that crashes or hangs costs one image."""

import contextlib
import pickle
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mediastorm.errors import InputError, MediastormError
from mediastorm.features.extractors import Description, Features
from mediastorm.io.children import start_module
from mediastorm.records.spec import Spec

_SECONDS_TO_START = 900  # It may have to download a model.
_CHILD_DIED = (EOFError, ConnectionError, pickle.UnpicklingError)


class ExtractorSandbox(contextlib.AbstractContextManager["ExtractorSandbox"]):
    """One child that uses one core. It starts when first needed, is replaced when lost, and dies with this process.

    Calls from several threads take turns: make a sandbox for each core that should work.
    """

    def __init__(
        self,
        description: Description,
        thumbnails: bool = False,
        references: bool = False,
        seconds_per_image: float = 60,
    ) -> None:
        self._setup = (description, (thumbnails, references), seconds_per_image)
        self._seconds, self._batch = seconds_per_image, description.batch
        self._child: _Child | None = None
        self._turn = threading.Lock()

    def start(self) -> None:
        """Start the child now, and raise the error if the extractor cannot be rebuilt."""
        with self._turn:
            self._started()

    def extract(self, images: Sequence[bytes | Path]) -> list[Features | InputError]:
        """For each image's bytes or file, in order, its features or the reason why it is refused.

        An error is raised only for a fault that is no image's, such as a missing model.
        """
        outcomes: list[Features | InputError] = []
        crashed_at, batch = None, self._batch
        with self._turn:
            while len(outcomes) < len(images):
                child = self._started()
                try:
                    for outcome in child.answers(images[len(outcomes) :], batch):
                        outcomes.append(outcome)
                except (TimeoutError, *_CHILD_DIED) as error:
                    ending = self._stop()
                    if batch > 1:  # only one at a time shows which image it was
                        batch = 1
                    elif isinstance(error, TimeoutError):
                        outcomes.append(_lost(f"the decoder did not finish it in {self._seconds:g} seconds"))
                    elif crashed_at == len(outcomes):
                        outcomes.append(_lost(f"the decoder crashed on it ({ending})"))
                    else:  # The child may have been killed from outside, so an image is blamed only for a second death.
                        crashed_at = len(outcomes)
                except BaseException:
                    self._stop()  # Its unread answers would be taken for those of the next call.
                    raise
        return outcomes

    def close(self) -> None:
        with self._turn:
            self._stop()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _started(self) -> "_Child":
        if self._child is None:
            self._child = _Child()
            try:
                self._child.prepare(self._setup, self._seconds)
            except (TimeoutError, *_CHILD_DIED):
                raise MediastormError(
                    f"the process that decodes images did not start ({self._stop()}); see its standard error"
                ) from None
            except BaseException:
                self._stop()
                raise
        return self._child

    def _stop(self) -> str:
        child, self._child = self._child, None
        return child.stop() if child else ""


class _Child:
    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        # Nothing is sent on the lifeline. The kernel closes it when this process ends, however it ends.
        self._lifeline, their_lifeline = socket.socketpair()
        with theirs, their_lifeline:
            ends = (theirs.fileno(), their_lifeline.fileno())
            self._process = start_module(
                "mediastorm.features.sandbox_child", *ends, stdin=subprocess.DEVNULL, pass_fds=ends
            )
        self._replies = self._socket.makefile("rb")

    def prepare(self, setup: tuple[Any, ...], seconds_per_image: float) -> None:
        self._socket.settimeout(_SECONDS_TO_START)
        self._socket.sendall(pickle.dumps(setup))
        if failure := pickle.load(self._replies):
            raise failure
        self._socket.settimeout(seconds_per_image)

    def answers(self, images: Sequence[bytes | Path], batch: int) -> Iterator[Features | InputError]:
        # The child reads all of them before it answers, so neither side can wait on a full buffer for ever.
        self._socket.sendall(pickle.dumps([list(images[at : at + batch]) for at in range(0, len(images), batch)]))
        for _ in images:
            yield pickle.load(self._replies)

    def stop(self) -> str:
        """End the child, and say how it ended."""
        self._process.kill()
        code = None
        with contextlib.suppress(subprocess.TimeoutExpired):  # A read from a lost disk cannot be interrupted.
            code = self._process.wait(5)
        for end in (self._replies, self._socket, self._lifeline):
            end.close()
        return (code and code < 0 and signal.strsignal(-code)) or f"exit status {code}"


def _lost(what: str) -> InputError:
    return InputError(f"{what}; the file may be damaged, so export the image again")


def open_sandbox(spec: Spec) -> ExtractorSandbox:
    return ExtractorSandbox(Description.from_json(spec.features or {}), spec.thumbnails, spec.keypoints)
