"""What all jobs share: their arguments, their Flink settings, and how they are started."""

import argparse
import atexit
import contextlib
import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pyflink.common import Configuration
from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.java_gateway import get_gateway

from mediastorm.errors import MediastormError, UsageError
from mediastorm.io.kafka.security import without_secrets
from mediastorm.limits import MAX_PARALLELISM
from mediastorm.runtime.archive import write_archive
from mediastorm.runtime.contract import Binding, Job
from mediastorm.runtime.flink.batching import BatchFunction, BatchLimits, PickleBatch
from mediastorm.runtime.flink.kafka_sink import write_topic
from mediastorm.runtime.flink.kafka_source import TopicSource
from mediastorm.runtime.flink.timers import checkpoint_timers
from mediastorm.runtime.job_files import is_shipped, job_files_of
from mediastorm.runtime.naming import JOB_ID_LINE, SUBMITTING, flink_job_name
from mediastorm.runtime.recovery import JobRecord, Recovery
from mediastorm.runtime.registry import JOBS
from mediastorm.settings import Settings

# For a job that keeps nothing but its offsets, and starts from its watermark without them. Format 1's savepoints hold
# unpublished records too, so their offsets must not be used: such a job gives its source another `uid`.
STATELESS = {"execution.state-recovery.ignore-unclaimed-state": "true"}


@dataclass(frozen=True)
class Submission:
    """What a job's `build` is given."""

    job: Job
    name: str
    settings: Settings
    parallelism: int
    binding: Binding
    resume: tuple[str, str] | None = None  # an identity, and a checkpoint or savepoint of it

    def environment(self, bundle_ms: int = 50, config: Mapping[str, str] | None = None) -> StreamExecutionEnvironment:
        """For a job on the cluster, which checkpoints and starts again after any failure."""
        durable = {
            "execution.checkpointing.interval": "5 s",
            # Of a checkpoint's files, Flink syncs only _metadata. State up to this size, the most allowed, goes in it.
            "execution.checkpointing.data-inline-threshold": "1 mb",
            "execution.checkpointing.tolerable-failed-checkpoints": "3",
            "restart-strategy.type": "exponential-delay",
            "restart-strategy.exponential-delay.initial-backoff": "500 ms",
            "restart-strategy.exponential-delay.max-backoff": "5 s",
        }
        if is_shipped(self.settings):
            durable |= shipping_config(job_files_of(self.settings, self.job, self.name).models)
        env = environment(self.settings, self.parallelism, bundle_ms, durable | dict(config or {}))
        _provide_connector(env)
        return env

    def read_batches(
        self,
        env: StreamExecutionEnvironment,
        kind: str,
        function: BatchFunction,
        name: str,
        limits: BatchLimits,
        start: Mapping[int, int] | None = None,
        routed: bool = False,
        **source: Any,
    ) -> DataStream:
        """The outputs of a function that is given the `Messages` of one of the job's topics, a batch at a time.

        `source` overrides fields of the `TopicSource`.
        """
        return replace(self._source(kind, start), **source).batches(env, function, name, limits, routed)

    def read_pickled(
        self, env: StreamExecutionEnvironment, kind: str, limits: BatchLimits, start: Mapping[int, int] | None = None
    ) -> DataStream:
        """Each batch's pickled `Messages`, for an operator that has state or several outputs."""
        return self.read_batches(env, kind, PickleBatch(), "BATCH", limits, start)

    def read(self, env: StreamExecutionEnvironment, kind: str, start: Mapping[int, int] | None = None) -> DataStream:
        """Rows of (payload, partition, offset, time, key), one at a time. It suits a topic of few messages."""
        return self._source(kind, start).rows(env)

    def _source(self, kind: str, start: Mapping[int, int] | None) -> TopicSource:
        return TopicSource(self.settings, self.binding.topics[kind], self.binding.group, start, f"{kind}-kafka")

    def write(self, streams: Mapping[str, DataStream]) -> None:
        """Send each stream of bytes to the topic of its kind."""
        for kind, stream in streams.items():
            write_topic(stream, self.settings, self.binding.topics[kind])

    def start(self, env: StreamExecutionEnvironment) -> None:
        job, identity, submitting = self.job.name, self.binding.identity, os.environ.get(SUBMITTING)
        recovery = Recovery(self.settings, job, self.name)
        # `submit` cancels a job that does not start, which must not cost it the checkpoint that it was given.
        retention = "RETAIN_ON_CANCELLATION" if submitting else "DELETE_ON_CANCELLATION"
        config = Configuration()
        config.set_string("execution.checkpointing.dir", recovery.folder(identity))
        config.set_string("execution.checkpointing.externalized-checkpoint-retention", retention)
        if self.resume and self.resume[0] == identity:
            config.set_string("execution.state-recovery.path", self.resume[1])
            config.set_string("execution.state-recovery.claim-mode", "CLAIM")  # Flink deletes it once it is replaced
        env.configure(config)
        checkpoint_timers(env)
        id = str(env.execute_async(flink_job_name(self.name, job, identity)).get_job_id())
        print(f"{JOB_ID_LINE}{id}")
        if not submitting:
            with contextlib.suppress(OSError):  # `flink run` may be given a home that it can only read
                recovery.write(JobRecord(running=True, id=id, parallelism=self.parallelism, fixed=True))


def environment(
    settings: Settings, parallelism: int, bundle_ms: int, config: Mapping[str, str]
) -> StreamExecutionEnvironment:
    values = {
        "python.executable": settings.python or sys.executable,
        "python.execution-mode": "process",
        # Each Python stage adds about one bundle's time to a record's way.
        "python.fn-execution.bundle.time": str(bundle_ms),
        "python.fn-execution.bundle.size": "1000",
        "execution.buffer-timeout.interval": "0 ms",  # what passes between operators is a batch already
        "execution.runtime-mode": "STREAMING",
        # What is between two operators must be done with before a checkpoint, not saved in it.
        "execution.checkpointing.unaligned.enabled": "false",
        "pipeline.max-parallelism": str(MAX_PARALLELISM),
        "pipeline.object-reuse": "true",
        **config,
    }
    configuration = Configuration()
    for key, value in values.items():
        configuration.set_string(key, value)
    if os.environ.get(SUBMITTING):
        # Outside `flink run`, the usual call would ignore the configured cluster and start one of its own.
        flink = get_gateway().jvm.org.apache.flink
        merged = flink.configuration.GlobalConfiguration.loadConfiguration()
        merged.addAll(configuration._j_configuration)
        env = StreamExecutionEnvironment(flink.streaming.api.environment.StreamExecutionEnvironment(merged))
    else:
        env = StreamExecutionEnvironment.get_execution_environment(configuration)
    env.set_parallelism(parallelism)
    return env


def shipping_config(models: Iterable[str]) -> dict[str, str]:
    """Flink's setting that sends this package and these files with a job."""
    folder = tempfile.mkdtemp(prefix="mediastorm-archive-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write_archive(archive := Path(folder, "mediastorm.zip"), models)
    return {"python.files": archive.as_uri()}


def _provide_connector(env: StreamExecutionEnvironment) -> None:
    """For `flink run` from a Flink that has no Kafka connector of its own."""
    loader = get_gateway().jvm.Thread.currentThread().getContextClassLoader()
    if loader.getResource("org/apache/flink/connector/kafka/sink/KafkaSink.class") is None:
        from mediastorm.stack.jars import connector_jars

        env.add_jars(*(jar.as_uri() for jar in connector_jars()))


def run_job(job: Job) -> None:
    """The main program of a job: `flink run -py jobs/JOB.py NAME [--home DIR] [--subtasks N]`."""
    parser = argparse.ArgumentParser(f"flink run -py jobs/{job.name}.py")
    parser.add_argument("name")
    parser.add_argument("--home", help="the folder of mediastorm.toml (default: $MEDIASTORM_HOME, or .mediastorm)")
    parser.add_argument("--subtasks", type=int, help="the job's parallelism (default: the setting)")
    parser.add_argument("--resume", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    settings = None
    try:
        settings = Settings.load(arguments.home)
        if settings.embedded:
            raise UsageError(f"{settings.path} names no cluster; run `mediastorm up`, or pass the right --home")
        job.check_parallelism(arguments.subtasks)
        name, parallelism = arguments.name, arguments.subtasks or settings.parallelism
        job.build(Submission(job, name, settings, parallelism, job.bind(settings, name), arguments.resume))
    except MediastormError as error:
        sys.exit(f"{type(error).__module__}.{type(error).__name__}: {error}")
    except Exception:
        # Flink's errors quote a table's options, and `flink run` logs all that this prints.
        sys.exit(without_secrets(settings, traceback.format_exc()) if settings else traceback.format_exc())


def main() -> None:
    """For `submit`, which puts the job's name before the other arguments."""
    run_job(JOBS[sys.argv.pop(1)])
