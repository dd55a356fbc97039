"""Kill, pause or damage a local stack. Only processes that its own pid files name are touched."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping

import psutil
from kafka import TopicPartition

from mediastorm.errors import ServiceError
from mediastorm.settings import Settings
from mediastorm.stack import kafka
from mediastorm.stack.layout import StackLayout, StackPlan
from mediastorm.stack.processes import ServiceProcess

SERVICES = ("kafka", "hbase", "thrift", "jobmanager", "taskmanager")


def service(settings: Settings, name: str) -> list[psutil.Process]:
    """Its process, if it runs."""
    return [process] if (process := ServiceProcess(StackLayout(settings), name).find()) else []


def workers(settings: Settings) -> list[psutil.Process]:
    """The TaskManager's Python processes."""
    found = []
    for parent in service(settings, "taskmanager"):
        for child in parent.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if "python" in child.name() and not child.children():
                    found.append(child)
    return found


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
            while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                time.sleep(0.02)


@contextlib.contextmanager
def paused(processes: list[psutil.Process]) -> Iterator[None]:
    def resume(process: psutil.Process) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()

    with contextlib.ExitStack() as stack:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                stack.callback(resume, process)
                process.suspend()
        yield


def cut_logs(settings: Settings, lost_bytes: Mapping[TopicPartition, int]) -> None:
    """Kill Kafka and shorten these partitions' files, as a power cut does where it does not sync. Then start it."""
    layout = StackLayout(settings)
    kill(service(settings, "kafka"))
    for place, count in lost_bytes.items():
        newest = max((layout.data("kafka") / f"{place.topic}-{place.partition}").glob("*.log"))
        os.truncate(newest, max(0, newest.stat().st_size - count))
    plan = StackPlan.load(layout.plan)
    broker = ServiceProcess(layout, "kafka").start(kafka.launch(layout, plan))  # `up` would wake a paused service
    while not kafka.is_ready(plan):
        if broker.returncode is not None:
            raise ServiceError(f"Kafka did not start on its shortened logs; see {layout.log('kafka')}")
        time.sleep(0.2)
