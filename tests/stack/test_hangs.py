"""A paused process still has its pid and accepts connections."""

import contextlib
import shutil

import psutil
import pytest
from playwright.sync_api import expect

import mediastorm
from mediastorm.api.doctor import examine
from mediastorm.api.monitoring import snapshot
from mediastorm.api.prometheus import metrics
from mediastorm.runtime.jobs import Jobs
from mediastorm.runtime.recovery import JobRecord, Recovery
from mediastorm.stack.local import LocalStack
from support.homes import fresh_name, run
from support.server import serving

pytestmark = pytest.mark.stack


@pytest.fixture
def visitor(stack, tmp_path):
    """A home to which the stack is somebody else's cluster, so that it can see no process."""
    shutil.copy(stack.path, tmp_path)
    with mediastorm.open(tmp_path) as home:
        yield home


@contextlib.contextmanager
def paused(stack, names):
    """`up` must leave the same processes running."""
    before = LocalStack(stack).services()
    processes = [psutil.Process(before[name].pid) for name in names]
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        LocalStack(stack).up()
    assert psutil.STATUS_STOPPED not in [process.status() for process in processes]
    assert [one.pid for one in LocalStack(stack).services().values()] == [one.pid for one in before.values()]


def unresponsive(seen):
    return {name for name, service in seen["services"].items() if service["state"] == "unresponsive"}


def test_a_paused_broker_store_and_taskmanager_are_named_everywhere(cluster, visitor):
    names = {"kafka", "hbase", "taskmanager"}
    with paused(cluster.settings, names):
        seen, of_another = snapshot(cluster), snapshot(visitor)
        assert unresponsive(seen) == unresponsive(of_another) == names
        failed = {one.check: one.detail for one in examine(cluster.settings.home) if one.status == "failed"}
    for problems in (seen["problems"], of_another["problems"]):
        assert {problem.split()[0] for problem in problems if "does not answer" in problem and ";" in problem} == names
    assert {sample.labels["service"] for sample in next(metrics(seen)).samples if not sample.value} == names
    assert {detail.split(" does not answer")[0] for detail in failed.values()} == names


def test_a_paused_jobmanager_hides_the_jobs_and_does_not_deny_them(cluster, visitor):
    Recovery(visitor.settings, "index", "photos").write(JobRecord(running=True))
    with paused(cluster.settings, ["thrift", "jobmanager"]):
        assert unresponsive(cluster.status()) == {"thrift", "jobmanager"}
        assert "No jobs" not in run(cluster.settings.home, "status").out
        seen = visitor.status()
    assert unresponsive(seen) >= {"thrift", "jobmanager"}
    assert [(job["name"], job["state"]) for job in seen["jobs"]] == [("photos", "UNKNOWN")]
    assert [job["state"] for job in visitor.status()["jobs"] if job["name"] == "photos"] == ["LOST"]
    assert visitor.stop("index", "photos")["stopped"]
    assert Jobs(visitor.settings).wanted() == []


@pytest.mark.long
def test_a_page_on_another_cluster_names_a_service_that_hangs_and_recovers_by_itself(cluster, visitor, page):
    name = cluster.create(fresh_name(), 2).name
    with serving(visitor.settings.home) as api:
        page.goto(f"{api.url}/#storm?collection={name}")
        lines = page.get_by_label("Backlog").locator("polyline")
        expect(lines).to_have_count(1)
        with paused(cluster.settings, ["kafka"]):
            page.goto(f"{api.url}/#jobs?collection={name}")
            expect(page.get_by_text("kafka does not answer")).to_be_visible()
        expect(page.get_by_text("kafka up")).to_be_visible()
        page.go_back()
        expect(lines).to_have_count(2)
