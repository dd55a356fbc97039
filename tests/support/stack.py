"""The real Kafka, HBase and Flink, started once for all the tests of a session."""

import contextlib
import os
import shutil

import psutil
import pytest

from mediastorm.settings import Settings
from mediastorm.stack.local import LocalStack


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    """The settings of a running stack. A home named by $MEDIASTORM_TEST_HOME is used instead, and left running."""
    # The tests restart the services so often that an optimising compiler would never pay for its time.
    unverified = "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
    os.environ["JAVA_TOOL_OPTIONS"] = f"-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m {unverified}"
    if kept := os.environ.get("MEDIASTORM_TEST_HOME"):
        yield LocalStack(allowing_paths(kept)).up()
        return
    home = tmp_path_factory.mktemp("stack")
    local = LocalStack(allowing_paths(home))
    try:
        yield local.up()
    finally:
        local.down()
    assert processes_in(home) == []
    shutil.rmtree(home / "stack")  # Gigabytes, which pytest would keep. The logs stay.


def allowed_folder(settings):
    """Messages may name the photos in it."""
    (folder := settings.home / "test-photos").mkdir(parents=True, exist_ok=True)
    return folder


def allowing_paths(home):
    """A kept home keeps the folders that it has."""
    settings = Settings.load(home)
    folder = str(allowed_folder(settings))
    return (
        settings if folder in settings.image_folders else settings.save(image_folders=[*settings.image_folders, folder])
    )


def processes_in(home):
    """The processes that work in this home's stack folder, found without the pid files that `down` goes by."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.cwd().startswith(f"{home.resolve()}/stack/"):
                found.append(process)
    return found
