import json
import shutil
import subprocess
from pathlib import Path

import pytest

from mediastorm.settings import Settings

pytestmark = pytest.mark.slow
PROJECT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def compose():
    """docker-compose.yml, as Compose itself reads and checks it."""
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            return json.loads(subprocess.check_output([*command, "config", "--format", "json"], cwd=PROJECT))
    return pytest.skip("Docker Compose is not installed")


def test_ports_are_published_on_loopback_only(compose):
    ports = [port for service in compose["services"].values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_the_jobs_settings_name_the_services_and_a_shared_checkpoint_folder(compose, tmp_path):
    (tmp_path / "mediastorm.toml").write_text(compose["configs"]["settings"]["content"])
    settings, services = Settings.load(tmp_path), compose["services"]
    assert f"://{settings.kafka}," in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    for host, port in (settings.hbase.split(":"), settings.flink.split(":")):
        assert services[host]["ports"][0]["target"] == int(port)
    for name in ("jobmanager", "taskmanager", "jobs"):
        assert settings.checkpoints in [f"file://{volume['target']}" for volume in services[name]["volumes"]]


def test_thrift_shares_a_container_with_hbase_and_no_service_borrows_a_network(compose):
    """A container that joins another's network is cut off when that one restarts."""
    assert [name for name, service in compose["services"].items() if "network_mode" in service] == []
    script = compose["services"]["hbase"]["entrypoint"][-1].replace("$$", "$")
    assert "HMaster start &" in script
    assert "ThriftServer start" in script
    subprocess.run(["bash", "-n", "-c", script], check=True)


def test_mounted_files_and_build_stages_exist(compose):
    volumes = [volume for service in compose["services"].values() for volume in service.get("volumes", [])]
    assert {Path(volume["source"]).is_file() for volume in volumes if volume["type"] == "bind"} == {True}
    assert f" AS {compose['services']['hbase']['build']['target']}\n" in (PROJECT / "Dockerfile").read_text()
