"""What operators share: closing and counters."""

import contextlib
import functools

from pyflink.datastream import RuntimeContext
from pyflink.table.udf import FunctionContext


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
