"""Rewrite jars.lock from the versions below. Needs Maven: `python scripts/lock_jars.py`."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

LOCK = Path(__file__).parents[1] / "python/mediastorm/stack/jars.lock"
LOGGER = "org.slf4j:slf4j-reload4j:1.7.36"
ROOTS = {
    # The connector brings no codecs. Java has gzip, and Flink has snappy and lz4.
    "connector": ["org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2", "com.github.luben:zstd-jni:1.5.6-10"],
    "s3": ["org.apache.flink:flink-s3-fs-presto:2.3.0"],
    "kafka": ["org.apache.kafka:kafka_2.13:4.3.1", LOGGER],
    "hbase": [
        "org.apache.hbase:hbase-server:2.6.4-hadoop3",
        "org.apache.hbase:hbase-thrift:2.6.1",
        "org.apache.thrift:libthrift:0.14.1",
        LOGGER,
    ],
}
# Flink's are shaded, and hbase-thrift would bring a second HBase, built for Hadoop 2.
WITHOUT_DEPENDENCIES = {"flink-sql-connector-kafka", "flink-s3-fs-presto", "hbase-thrift"}


def dependency(coordinates: str) -> str:
    group, artifact, version = coordinates.split(":")
    everything = "<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>"
    return (
        f"<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId><version>{version}</version>"
        f"{everything if artifact in WITHOUT_DEPENDENCIES else ''}</dependency>"
    )


def resolve(roots: list[str], folder: Path) -> list[str]:
    """One `GROUP:ARTIFACT:VERSION[:CLASSIFIER] BYTES SHA256` for each jar that `roots` need at run time."""
    (folder / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion><groupId>lock</groupId><artifactId>lock</artifactId>"
        f"<version>0</version><dependencies>{''.join(map(dependency, roots))}</dependencies></project>"
    )
    options = ["-DincludeScope=runtime", "-DoutputDirectory=jars", "-Dmdep.useRepositoryLayout=true"]
    subprocess.run(["mvn", "-q", "-B", "dependency:copy-dependencies", *options], cwd=folder, check=True)
    lines = []
    for jar in sorted((folder / "jars").rglob("*.jar")):
        *group, artifact, version, _ = jar.relative_to(folder / "jars").parts
        classifier = jar.stem.removeprefix(f"{artifact}-{version}").replace("-", ":", 1)
        data = jar.read_bytes()
        lines.append(
            f"{'.'.join(group)}:{artifact}:{version}{classifier} {len(data)} {hashlib.sha256(data).hexdigest()}"
        )
    return lines


def main() -> None:
    lines = ["# Written by scripts/lock_jars.py: class path, coordinates, bytes, SHA-256."]
    for name, roots in ROOTS.items():
        with tempfile.TemporaryDirectory() as folder:
            lines += [f"{name} {line}" for line in resolve(roots, Path(folder))]
    LOCK.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
