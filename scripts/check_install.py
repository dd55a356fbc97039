"""Install mediastorm into a fresh environment outside the checkout, and run the demo, `up` and every job from there.

    python scripts/check_install.py wheel|git [--folder DIR] [--steps install demo jobs]

`wheel` builds a wheel of the working tree, and starts the jobs by `submit`. `git` installs the last commit by
`pip install git+file://...`, and starts them by `flink run -py`. It needs uv, and takes several minutes.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]


def run(folder: Path, *command: object) -> None:
    print("$", *command, flush=True)
    hidden = ("PYTHON", "VIRTUAL_ENV", "MEDIASTORM_HOME", "FLINK_")  # nothing may lead back to the checkout
    variables = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    subprocess.run(list(map(str, command)), cwd=folder, env=variables, check=True)


def install(folder: Path, source: str) -> None:
    uv = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if not uv:
        sys.exit("this needs uv; `make install` puts it in .venv")
    run(folder, uv, "venv", "-q", "--seed", "--clear", "--python", sys.executable, "env")
    # uv takes the newest of each dependency, as pip would, but from its cache. pip installs mediastorm itself.
    run(folder, uv, "pip", "install", "-q", "--python", "env/bin/python", "-r", PROJECT / "pyproject.toml")
    if source == "wheel":
        run(folder, uv, "build", "-q", "--wheel", "--clear", "--out-dir", "dist", PROJECT)
    what = next(folder.glob("dist/*.whl")) if source == "wheel" else f"git+{PROJECT.as_uri()}"
    run(folder, "env/bin/pip", "install", "-q", what)
    run(folder, "env/bin/pip", "check")
    run(folder, "env/bin/python", "-c", "import mediastorm, sys; assert mediastorm.__file__.startswith(sys.prefix)")


def demo(folder: Path, _: str) -> None:
    run(folder, "env/bin/mediastorm", "doctor")
    run(folder, "env/bin/mediastorm", "--home", "demo-home", "demo")


def jobs(folder: Path, source: str) -> None:
    try:
        run(folder, "env/bin/mediastorm", "up")
        by_hand = ["--flink-run"] if source == "git" else []
        run(folder, "env/bin/python", PROJECT / "scripts/run_every_job.py", ".mediastorm", *by_hand)
    finally:
        run(folder, "env/bin/mediastorm", "down")


def main() -> None:
    steps = {step.__name__: step for step in (install, demo, jobs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["wheel", "git"])
    parser.add_argument("--folder", type=Path, help="work here, and keep it; else a temporary folder")
    parser.add_argument("--steps", nargs="+", choices=steps, default=list(steps))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="mediastorm-install-") as scratch:
        folder = (arguments.folder or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for step in arguments.steps:
            started = time.monotonic()
            steps[step](folder, arguments.source)
            print(f"{arguments.source}: {step} works ({time.monotonic() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
