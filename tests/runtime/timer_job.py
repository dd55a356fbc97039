"""A job for `flink run -py timer_job.py NAME` in which only checkpoints end bundles, and the first timer crashes."""

from pyflink.common import Types

from mediastorm.runtime.contract import Job
from mediastorm.runtime.flink.batching import Batching
from mediastorm.runtime.flink.environment import run_job
from mediastorm.runtime.flink.kafka_source import bytes_type


class CrashOnce(Batching):
    def open(self, context):
        super().open(context)
        self.attempt = context.get_attempt_number()

    def batch(self, key, items):
        if not self.attempt:
            raise RuntimeError("the crash that the test wants")
        return b"".join(items)


class TimerJob(Job):
    name, inputs, outputs = "timer", ("in",), ("out",)

    def build(self, submission):
        config = {"python.fn-execution.bundle.time": "3600000"}
        config |= {"execution.checkpointing.interval": "1 s", "execution.checkpointing.min-pause": "1 s"}
        env = submission.environment(config=config)
        gathered = (
            submission.read(env, "in")
            .map(lambda row: ("key", row[0]), Types.TUPLE([Types.STRING(), bytes_type()]))
            .key_by(lambda keyed: keyed[0], Types.STRING())
            .process(CrashOnce(2**20, 0, bounded=False), bytes_type())
        )
        submission.write({"out": gathered})
        submission.start(env)


run_job(TimerJob())
