"""A step of the Dockerfile: `prepare_image.py hbase|flink FOLDER` fetches a service's jars and writes its settings."""

import os
import shutil
import sys
from pathlib import Path

from mediastorm.stack import flink, hbase


def prepare_hbase(folder: Path) -> None:
    options = hbase.jvm_options(Path("/data"), {"zookeeper": 2181, "master": 16000, "regionserver": 16020})
    class_path = os.pathsep.join(map(str, hbase.class_path()))
    (folder / "hbase.options").write_text("\n".join([*options, "-Dlog.to=console", "-cp", class_path, ""]))


def prepare_flink(folder: Path) -> None:
    hosts = dict.fromkeys(["jobmanager.rpc.address", "rest.address"], "jobmanager")
    flink.write_config(folder / "flink", {"env.log.dir": "/tmp", **hosts})
    shutil.copy(flink.flink_home() / "conf" / "log4j-console.properties", folder / "flink")


if __name__ == "__main__":
    {"hbase": prepare_hbase, "flink": prepare_flink}[sys.argv[1]](Path(sys.argv[2]))
