"""What the contract promises, for every registered job. The jobs run at once, and share each fault."""

import collections
import shutil
import time
from types import SimpleNamespace

import pytest

import mediastorm
from mediastorm.api.monitoring import snapshot
from mediastorm.runtime.jobs import Jobs
from mediastorm.runtime.registry import JOBS
from mediastorm.stack.local import LocalStack
from support.drivers import DRIVERS
from support.jobs import failed_write, kill, restores
from support.waiting import until

every_job = pytest.mark.parametrize("job", JOBS)


@every_job
def test_it_has_a_driver(job):
    assert job in DRIVERS, "add one to tests/support/drivers.py"


def statuses(fleet):
    found = {(one["job"], one["name"]): one for one in snapshot(fleet.home)["jobs"]}
    return {job: found[job, driver.name] for job, driver in fleet.drivers.items()}


def answers_rightly(fleet, job):
    fleet.await_answers(job)
    fleet.until(job, fleet[job].is_right, "the results of an undisturbed run")


@pytest.mark.stack
@every_job
def test_it_starts_once(fleet, job):
    again = fleet.home.submit(job, fleet[job].name)
    assert (again["id"], again["started"]) == (fleet.id(job), False)
    assert fleet.flink.job(again["id"]).all_tasks_run
    assert fleet.flink.failures(again["id"]) == []


def counts(fleet, job, status):
    fleet.await_answers(job)
    return fleet[job].counts(status) | {"written": fleet[job].written()}


@pytest.fixture(scope="module")
def before_a_round(fleet):
    def at_rest():
        time.sleep(1.5)  # Flink fetches counters once a second
        now = statuses(fleet)
        seen.append({job: counts(fleet, job, now[job]) for job in fleet.drivers})
        return all(one["lag"] == 0 for job, one in now.items() if JOBS[job].ingests) and seen[-2] == seen[-1]

    fleet.settle()
    seen = [None]
    until(at_rest, what="counts that stand still")
    fleet.send_round()
    return seen[-1]


@pytest.mark.stack
@every_job
def test_it_answers(fleet, before_a_round, job):
    answers_rightly(fleet, job)


@pytest.mark.stack
@every_job
def test_what_it_read_was_written_refused_or_shed(fleet, before_a_round, job):
    seen = {}

    def add_up():
        seen["status"] = statuses(fleet)[job]
        seen.update((name, n - before_a_round[job][name]) for name, n in counts(fleet, job, seen["status"]).items())
        return fleet[job].read_a_round == seen["read"] == seen["written"] + seen["refused"] + seen["shed"]

    until(add_up, 30, seen)
    assert seen["written"] >= 3
    if counters := JOBS[job].written:
        status = seen["status"]
        assert (
            status["read"] == sum(status["counts"].get(one, 0) for one in counters) + status["refused"] + status["shed"]
        )
        assert seen["refused"] > 0


def before_a_fault(fleet):
    """Leaves one round behind a checkpoint, and another under way."""
    fleet.settle()
    before = {
        job: SimpleNamespace(id=(id := fleet.id(job)), parallelism=fleet.flink.parallelism(id), first=first(fleet, job))
        for job in fleet.drivers
    }
    fleet.send_round()
    return before


def first(fleet, job):
    """How often the very first item was answered. A job that lost its place would answer it again."""
    return collections.Counter(fleet[job].answers())[fleet[job].own(fleet.ids[0])]


@pytest.fixture(scope="module")
def lost_taskmanager(fleet, tmp_path_factory):
    before, settings, folder = before_a_fault(fleet), fleet.settings, tmp_path_factory.mktemp("visitor")
    shutil.copy(settings.path, folder)
    try:
        kill(settings, "taskmanager")
        fleet.send_round()
        assert "no TaskManager" in failed_write(settings, fleet["index"].name)
        # To another home this is somebody's cluster, which may start TaskManagers only when a job needs them.
        assert fleet.flink.slots() == (0, 0)
        with mediastorm.open(folder) as visitor:
            Jobs(visitor.settings)._await_slots("index", 2)
    finally:
        fleet.home.up()
    return before


@pytest.mark.stack
@every_job
def test_it_survives_a_lost_taskmanager(fleet, lost_taskmanager, job):
    before = lost_taskmanager[job]
    answers_rightly(fleet, job)
    assert (fleet.id(job), first(fleet, job)) == (before.id, before.first)
    assert restores(fleet.settings, before.id) > 0


@pytest.fixture(scope="module")
def lost_jobmanager(fleet):
    before, settings = before_a_fault(fleet), fleet.settings
    try:
        kill(settings, "jobmanager")
        assert "JobManager" in failed_write(settings, fleet["index"].name)
        fleet.send_round()
        LocalStack(settings).up()
        assert {one["state"] for one in statuses(fleet).values()} == {"LOST"}
    finally:
        fleet.home.up()
    return before


@pytest.mark.stack
@every_job
@pytest.mark.long
def test_up_resumes_it_after_a_lost_jobmanager(fleet, lost_jobmanager, job):
    before, id = lost_jobmanager[job], fleet.id(job)
    answers_rightly(fleet, job)
    assert (fleet.flink.parallelism(id), first(fleet, job)) == (before.parallelism, before.first)
    assert restores(fleet.settings, id) == 1
    saved = fleet.settings.home / "checkpoints" / fleet[job].name / job
    until(lambda: {file.parents[1].name for file in saved.rglob("_metadata")} == {id}, what="the old checkpoints' end")


@pytest.fixture(scope="module")
def rescaled(fleet):
    before = {job: SimpleNamespace(id=fleet.id(job), first=first(fleet, job)) for job in JOBS}
    fleet.send_round()
    fleet.each(lambda driver: JOBS[driver.job].own_parallelism or fleet.home.submit(driver.job, driver.name, 2))
    fleet.send_round()
    return before


@pytest.mark.stack
@every_job
@pytest.mark.long
def test_it_rescales_or_says_what_sets_its_parallelism(fleet, rescaled, job):
    if JOBS[job].own_parallelism:
        with pytest.raises(mediastorm.UsageError, match=f"the {job} job takes no parallelism"):
            fleet.home.submit(job, fleet[job].name, 2)
        assert fleet.id(job) == rescaled[job].id
    else:
        assert (fleet.flink.parallelism(fleet.id(job)), restores(fleet.settings, fleet.id(job))) == (2, 1)
    answers_rightly(fleet, job)
    assert first(fleet, job) == rescaled[job].first


@pytest.mark.stack
@pytest.mark.long
def test_jobs_with_several_subtasks_rescale_without_a_new_submission(fleet, rescaled):
    jobs = [job for job in JOBS if not JOBS[job].own_parallelism]
    ids = [*map(fleet.id, jobs)]
    fleet.send_round()
    fleet.each(lambda driver: driver.job in jobs and fleet.home.submit(driver.job, driver.name, 3))
    fleet.send_round()
    for job, id in zip(jobs, ids, strict=True):
        answers_rightly(fleet, job)
        assert (fleet.id(job), fleet.flink.parallelism(id), first(fleet, job)) == (id, 3, rescaled[job].first)
