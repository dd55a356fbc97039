"""The registry is the only place that names the jobs, and docs/guides/add-a-job.md adds one as printed."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit

import mediastorm
from mediastorm.errors import UsageError
from mediastorm.io.kafka.client import Topics
from mediastorm.runtime.registry import JOBS
from support.homes import fresh_name, run
from support.topics import consume, produce
from support.waiting import until

PACKAGE = Path(mediastorm.__file__).parent
GUIDE = Path(__file__).parents[2] / "docs/guides/add-a-job.md"
FRONT_ENDS = ["api/*.py", "cli/*.py", "server/**/*.py", "server/**/*.js", "runtime/**/*.py", "index/namespace.py"]
# Where the word is not a job's name.
OTHER_MEANINGS = {
    "shed": {"api/monitoring.py", "api/prometheus.py", "cli/cluster.py", "runtime/contract.py"},  # a count
    "search": {"server/app.py", "server/reading.py", "server/static/cards.js", "server/static/main.js"}
    | {"server/backend.py", "server/held_photos.py", "server/static/search.js", "cli/demo.py"},  # a verb
    "pivots": {"api/pivots.py"},  # their number
    "index": {"api/inputs.py"},  # a data frame's
}
# The registry, and what adds the features' own commands and benchmarks.
MAY_NAME_JOBS = {"runtime/registry.py", "cli/main.py", "cli/bench_index.py"}


def texts(path):
    if path.suffix == ".js":
        return set(re.findall(r'"(\w+)"', path.read_text()))
    return {node.value for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Constant)}


def test_no_front_end_names_a_job():
    files = {str(path.relative_to(PACKAGE)): path for pattern in FRONT_ENDS for path in PACKAGE.glob(pattern)}
    named = {(file, job) for file, path in files.items() for job in JOBS.keys() & texts(path)}
    assert {job for file, job in named if file == "runtime/registry.py"} == set(JOBS)
    assert {one for one in named if one[0] not in MAY_NAME_JOBS | OTHER_MEANINGS.get(one[1], set())} == set()


def test_the_declarations_load_no_large_library():
    program = "import sys, mediastorm.runtime.registry; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert {f"{job.package}.declaration" for job in JOBS.values()} <= loaded
    assert loaded & {"pyflink", "cv2", "sklearn", "numba", "numpy", "pyarrow", "kafka"} == set()


@pytest.mark.parametrize("job", JOBS.values(), ids=list(JOBS))
def test_a_jobs_folder_has_its_graph_and_its_panel(job):
    folder = PACKAGE / job.package.removeprefix("mediastorm.")
    assert "\ndef build(" in (folder / "job.py").read_text()
    assert (folder / "panel.js").exists() == job.reports


def test_an_unknown_job_is_refused_with_the_known_ones(home):
    with pytest.raises(UsageError, match=f"choose one of {', '.join(JOBS)}"):
        home.submit("changes", "shop")


@pytest.fixture
def extended(tmp_path):
    """The environment of a command whose package is a copy with the guide's folder and line."""
    page, package = GUIDE.read_text(), shutil.copytree(PACKAGE, tmp_path / "python/mediastorm")
    for file, code in re.findall(r"^`([\w/]+\.py)`:\n\n```python\n(.*?)^```", page, re.S | re.M):
        (package / file).parent.mkdir(exist_ok=True)
        (package / file).write_text(code)
    file, line = re.search(r"`_FOLDERS` in `(.*)`:\n\n```text\n(.*\n)```", page).groups()
    (tmp_path / file).write_text((tmp_path / file).read_text().replace("\n)\n", f"\n{line})\n", 1))
    return os.environ | {"PYTHONPATH": str(package.parent)}


def test_the_guides_job_is_known_to_the_commands(extended, tmp_path):
    assert "changes" in run(tmp_path, "submit", "--help", env=extended).out


@pytest.mark.stack
@pytest.mark.long
def test_the_guides_job_runs(cluster, extended, tmp_path):
    """From a home that `up` did not make, so that the copy of the package is shipped to the workers."""
    settings, name = cluster.settings, fresh_name()
    values = {key: getattr(settings, key) for key in ("kafka", "hbase", "hbase_table", "flink")} | {"parallelism": 1}
    (tmp_path / "mediastorm.toml").write_text(tomlkit.dumps(values))

    def command(*arguments):
        ran = run(tmp_path, "--json", *arguments, env=extended)
        assert ran.status == 0, ran.err
        return ran.lines[0]

    def figures():
        (job,) = [job for job in command("status")["jobs"] if (job["job"], job["name"]) == ("changes", name)]
        return job["counts"], job["arrived"]

    for line in re.search(r"```sh\n(.*?)```", GUIDE.read_text(), re.S)[1].splitlines():
        command(*line.replace("shop", name).split()[1:])
    sent = {"id": "a", "vector": [1, 2]}, b"not a record", {"id": "b", "delete": True}
    produce(settings.kafka, f"mediastorm.{name}.records", *sent)
    changes = consume(settings.kafka, f"mediastorm.{name}.changes", lambda seen: len(seen) >= 2)
    assert changes == [{"id": "a", "deleted": False}, {"id": "b", "deleted": True}]
    until(lambda: figures() == ({"read": 3, "listed": 2, "refused": 1}, 3))
    assert command("stop", "changes", name)["savepoint"]
    command("drop", name, "--yes")
    with Topics(settings) as topics:
        assert [place for place in topics.partitions() if name in place.topic] == []
