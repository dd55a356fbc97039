"""Work on a thread of its own, again and again."""

import logging
import threading
from collections.abc import Callable

from mediastorm.errors import MediastormError, NoSuchCollectionError


class Background:
    """Calls `work` every few seconds, when woken, and at once if it returns True. For work that is safe to lose."""

    def __init__(self, name: str, work: Callable[[], bool | None], seconds: float) -> None:
        self._work, self._seconds = work, seconds
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        self._thread.join(5)

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._woken.clear()
            try:
                if not self._work():
                    self._woken.wait(self._seconds)
            except NoSuchCollectionError:
                return
            except Exception as error:
                known = isinstance(error, MediastormError)
                logging.error("%s failed, and will try again: %s", self._thread.name, error, exc_info=not known)
                self._stopped.wait(3)
