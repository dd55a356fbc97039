"""What the stages of the `pivots` job share: their collection, and a meter of their work."""

from pyflink.datastream import RuntimeContext

from mediastorm.dataflows.workers import Target
from mediastorm.index.loads import Meter


class Metered:
    stage = ""

    def __init__(self, target: Target) -> None:
        self._target = target

    def open(self, context: RuntimeContext) -> None:
        self._stored = self._target.open()
        self._worker = context.get_index_of_this_subtask(), context.get_number_of_parallel_subtasks()
        self._meter = Meter(self._stored, self.stage, *self._worker)

    def close(self) -> None:
        if hasattr(self, "_stored"):
            self._stored.store.close()
