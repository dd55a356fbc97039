"""The child process of a sandbox. It answers each batch at once, so that the parent knows which one killed it."""

import fcntl
import math
import os
import pickle
import resource
import signal
import socket
import sys
import warnings
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import AvifImagePlugin

from mediastorm.errors import InputError, MediastormError
from mediastorm.features.extractors import Extractor, Features, rebuild_extractor
from mediastorm.io.allocator import keep_freed_memory


def serve(channel: socket.socket) -> None:
    requests = channel.makefile("rb")
    description, kept, seconds_per_image = pickle.load(requests)
    try:
        extractor = rebuild_extractor(description)
        # Compile and load now, so that the first image is not charged for it.
        sample = np.arange(32 * 32 * 3).astype(np.uint8).reshape(32, 32, 3)
        extractor.extract_all([cv2.imencode(".png", sample)[1].tobytes()], *kept)
    except MediastormError as error:
        channel.sendall(pickle.dumps(error))
        return
    # From here on, what the libraries say about bad files is noise: a refusal carries its reason.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    channel.sendall(pickle.dumps(None))
    while requests.peek(1):
        for images in pickle.load(requests):
            # The parent's clock runs out first. This one ends a hung orphan on systems that ignore SIGIO.
            signal.alarm(math.ceil(2 * seconds_per_image) + 60)
            outcomes = _outcomes(extractor, images, kept)
            signal.alarm(0)
            channel.sendall(b"".join(map(pickle.dumps, outcomes)))


def _outcomes(extractor: Extractor, images: list[bytes | Path], kept: tuple[bool, bool]) -> list[Features | InputError]:
    try:
        return extractor.extract_all(images, *kept)
    except Exception as error:  # The extractor worked at the start, and a job that raised would meet this image again.
        if len(images) > 1:
            return [outcome for image in images for outcome in _outcomes(extractor, [image], kept)]
        return [InputError(f"its features could not be computed ({type(error).__name__}: {error})")]


def _die_when_closed(lifeline: int) -> None:
    """Have the kernel send SIGIO, which ends even a process that hangs in C code and holds the GIL.

    PR_SET_PDEATHSIG would not do: it fires when the thread that started the child ends, as a pool's threads do.
    """
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, fcntl.fcntl(lifeline, fcntl.F_GETFL) | os.O_ASYNC)


def main(channel: int, lifeline: int) -> None:
    _die_when_closed(lifeline)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    cv2.setNumThreads(1)
    keep_freed_memory()
    pillow_heif.options.DECODE_THREADS = AvifImagePlugin.DEFAULT_MAX_THREADS = 1
    serve(socket.socket(fileno=channel))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
