import contextlib
import secrets
import subprocess
import sys
from dataclasses import dataclass

import orjson
import pytest

import mediastorm
from mediastorm.stack.local import LocalStack

_FRESH_NAMES = []


@pytest.fixture
def home(tmp_path):
    with mediastorm.open(tmp_path / "home") as opened:
        yield opened


@pytest.fixture(scope="module")
def cluster(stack):
    """A home on the real stack. What a module makes there under a `fresh_name` is dropped after it."""
    before = len(_FRESH_NAMES)
    with mediastorm.open(stack.home) as opened:
        yield opened
        drop_all(opened, _FRESH_NAMES[before:])


def drop_all(home, names):
    """Whatever has these names, also after a test that failed with a service down. It resumes no job."""
    LocalStack(home.settings).up()
    for alias in home.aliases().keys() & set(names):
        home.alias(alias, None)
    for name in names:
        with contextlib.suppress(mediastorm.NoSuchCollectionError):
            home.drop(name)


def fresh_name():
    _FRESH_NAMES.append(f"test-{secrets.token_hex(4)}")
    return _FRESH_NAMES[-1]


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [orjson.loads(line) for line in self.out.splitlines()]


def command_line(home, *arguments):
    return [sys.executable, "-m", "mediastorm", "--home", str(home), *map(str, arguments)]


def run(home, *arguments, stdin=b"", **options):
    """The command as a user runs it, in a process of its own."""
    done = subprocess.run(command_line(home, *arguments), input=stdin, capture_output=True, check=False, **options)
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return Ran(done.returncode, done.stdout.decode(), done.stderr.decode())


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """The command in this process, which saves a second a call."""
    from mediastorm.cli.main import main

    def call(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["mediastorm", "--home", str(tmp_path / "home"), *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code or 0, *capfd.readouterr())

    return call
