"""What operators share: closing, counters, and work beside the stream."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable

from pyflink.datastream import RuntimeContext
from pyflink.table.udf import FunctionContext

from mediastorm.errors import MediastormError, NoSuchCollectionError
from mediastorm.io.priority import yield_to_others


class Operator:
    """Put it before PyFlink's base class. `close` undoes all that is on `opened`, even if `open` failed half way."""

    @functools.cached_property
    def opened(self) -> contextlib.ExitStack:
        return contextlib.ExitStack()

    def close(self) -> None:
        self.opened.close()


class Counters:
    """Flink counters, which `status` and Prometheus show. They count a replayed record again."""

    def __init__(self, context: RuntimeContext | FunctionContext) -> None:
        group = context.get_metric_group() if isinstance(context, FunctionContext) else context.get_metrics_group()
        self._counter = functools.cache(group.counter)

    def __call__(self, **counts: int) -> None:
        for name, count in counts.items():
            self._counter(name).inc(count)


class Background:
    """Calls `work` every few seconds, when woken, and at once if it returns True. For work that is safe to lose."""

    def __init__(self, name: str, work: Callable[[], bool | None], seconds: float, urgent: bool = True) -> None:
        self._work, self._seconds, self._urgent = work, seconds, urgent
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
        if not self._urgent:
            yield_to_others()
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
