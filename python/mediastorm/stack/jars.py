"""The jars of jars.lock, downloaded once for each user and checked at every use."""

import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from mediastorm.errors import ServiceError
from mediastorm.progress import Report, ignore
from mediastorm.settings import user_cache
from mediastorm.stack.locking import locked

_MIRROR = "MEDIASTORM_MAVEN_MIRROR"
_ATTEMPTS = 3


@dataclass(frozen=True)
class Jar:
    coordinates: str
    size: int
    sha256: str

    @property
    def path(self) -> Path:
        return _folder() / f"{'-'.join(self.coordinates.split(':')[1:])}-{self.sha256[:8]}.jar"

    def matches(self, file: Path) -> bool:
        if not file.is_file():
            return False
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest() == self.sha256


def connector_jars(report: Report = ignore) -> list[Path]:
    """Flink's Kafka connector, and the codec that Flink lacks. They must be loaded by one class loader."""
    return fetch(locked_jars("connector"), report)


def locked_jars(class_path: str) -> list[Jar]:
    """The jars of `kafka`, `hbase`, `connector` or `s3`."""
    rows = (line.split() for line in Path(__file__).with_name("jars.lock").read_text().splitlines())
    return [Jar(row[1], int(row[2]), row[3]) for row in rows if row[0] == class_path]


def fetch(jars: list[Jar], report: Report = ignore) -> list[Path]:
    """The files of these jars, after downloading those that are missing or damaged."""
    if missing := [jar for jar in dict.fromkeys(jars) if not jar.matches(jar.path)]:
        try:
            with locked(_folder(), report):
                _download_all([jar for jar in missing if not jar.matches(jar.path)], report)
        except OSError as error:
            raise ServiceError(
                f"cannot keep jars in {_folder()}: {error}. Make room there, or set MEDIASTORM_CACHE to another folder."
            ) from None
    return [jar.path for jar in jars]


def _folder() -> Path:
    return user_cache().absolute() / "jars"


def _download_all(jars: list[Jar], report: Report) -> None:
    total, done = sum(jar.size for jar in jars), 0
    pool = ThreadPoolExecutor(8)
    try:
        if jars:
            report(f"Downloading {total / 1e6:.0f} MB of jars into {_folder()}")
        for download in as_completed(pool.submit(_download, jar) for jar in sorted(jars, key=lambda jar: -jar.size)):
            before, done = done, done + download.result()
            if 10 * done // total > 10 * before // total:
                report(f"Downloaded {done / 1e6:.0f} of {total / 1e6:.0f} MB")
    finally:
        pool.shutdown(cancel_futures=True)


def _download(jar: Jar) -> int:
    import requests
    from jgo.maven import MavenContext

    mirror = os.environ.get(_MIRROR, "").rstrip("/")
    # jgo writes in place and only warns of a wrong checksum, so it works in a folder that nothing else reads.
    draft = jar.path.with_suffix(".draft")
    maven = MavenContext(repo_cache=draft, remote_repos={"mirror": mirror} if mirror else None, timeout=30)
    group, name, version, *classifier = jar.coordinates.split(":")
    shutil.rmtree(draft, ignore_errors=True)
    for _ in range(_ATTEMPTS):
        try:
            file = maven.project(group, name).at_version(version).artifact(*classifier).resolve()
            if jar.matches(file):
                file.replace(jar.path)
                return jar.size
            problem = "what arrived has the wrong SHA-256 checksum, and was thrown away"
        except requests.RequestException as error:
            problem = f"the connection failed ({type(error).__name__})"
        except RuntimeError:
            problem = "the repository does not have it, or refused to send it"
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    raise ServiceError(
        f"cannot download {jar.coordinates} from {_MIRROR if mirror else 'the public Maven repository'}: {problem}. "
        f"Check the network and try again, or set {_MIRROR} to the URL of a Maven repository that you can reach."
    )
