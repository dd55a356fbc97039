import secrets
import subprocess
import sys
from dataclasses import dataclass

import orjson
import pytest

import mediastorm


@pytest.fixture
def home(tmp_path):
    with mediastorm.open(tmp_path / "home") as opened:
        yield opened


@pytest.fixture(scope="module")
def cluster(stack):
    """A home on the real stack. What a module creates there is dropped after it."""
    with mediastorm.open(stack.home) as opened:
        before = set(opened.list())
        yield opened
        opened.up()
        for name in set(opened.list()) - before:
            opened.drop(name)


def fresh_name():
    return f"test-{secrets.token_hex(4)}"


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
