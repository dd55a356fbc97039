import os
import subprocess
from pathlib import Path

import pytest

from mediastorm.io.kafka.client import Topics
from mediastorm.runtime.jobs import Jobs
from mediastorm.runtime.naming import JOB_ID_LINE
from mediastorm.stack.flink import flink_conf_dir, flink_home
from mediastorm.stack.java import java_environment
from support.homes import fresh_name
from support.jobs import checkpoints
from support.topics import consume, produce

pytestmark = [pytest.mark.stack, pytest.mark.long]


def test_a_timer_that_was_set_in_a_checkpoints_last_bundle_fires_after_a_restore(stack):
    name, script = fresh_name(), Path(__file__).with_name("timer_job.py")
    with Topics(stack) as topics:
        topics.ensure({f"mediastorm.{name}.in": 1, f"mediastorm.{name}.out": 1})
        try:
            produce(stack.kafka, f"mediastorm.{name}.in", {"the": "only message"})
            printed = subprocess.check_output(
                [flink_home() / "bin/flink", "run", "-d", "-py", script, name, "--home", stack.home, "--subtasks", "1"],
                env=os.environ | java_environment() | {"FLINK_CONF_DIR": str(flink_conf_dir(stack))},
                text=True,
            )
            assert consume(stack.kafka, f"mediastorm.{name}.out", bool, 90) == [{"the": "only message"}]
            assert checkpoints(stack, printed.rsplit(JOB_ID_LINE, 1)[1].split()[0])["counts"]["restored"]
        finally:
            Jobs(stack).remove(name)
            topics.delete_all(name)
