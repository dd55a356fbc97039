import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [f"support.{name}" for name in ("browser", "stack", "homes", "storage", "fleet", "s3", "registry")]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """The fleet's tests come last, so that no other fault restarts its seven jobs. Those that harm it end the run."""
    items.sort(key=lambda item: ("fleet" in item.fixturenames) * (2 if item.path.parent.name == "runtime" else 1))


@pytest.fixture(scope="session")
def shared():
    """The folder of public test files. A clone without it skips the tests that read it, unless it is required."""
    folder = Path(os.environ.get("MEDIASTORM_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        message = f"the public test files are not in {folder}; set MEDIASTORM_SHARED"
        (pytest.fail if os.environ.get("MEDIASTORM_REQUIRE_SHARED") else pytest.skip)(message)
    return folder
