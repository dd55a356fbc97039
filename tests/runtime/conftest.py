"""A cluster that `up` did not register: the HBase and Flink of the stack, and a broker that wants SASL and TLS."""

import contextlib
import secrets
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import happybase
import pytest
import tomlkit
from kafka import KafkaAdminClient
from kafka.admin import ScramMechanism, UserScramCredentialUpsertion

from mediastorm.settings import Settings
from mediastorm.stack import kafka
from mediastorm.stack.layout import StackLayout, StackPlan
from mediastorm.stack.processes import ServiceProcess
from support.waiting import until


@dataclass
class OwnCluster:
    values: dict  # of mediastorm.toml
    key: str  # the client's private key

    def home(self, folder, **changes):
        """A home that names it. A change to None leaves that key out."""
        folder.mkdir(parents=True, exist_ok=True)
        values = {key: value for key, value in (self.values | changes).items() if value is not None}
        (folder / "mediastorm.toml").write_text(tomlkit.dumps(values))
        return folder


def certificate(folder, name):
    """One file with a key and its self-signed certificate."""
    key, cert = folder / f"{name}.key", folder / f"{name}.crt"
    kind = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", "-x509", *kind, *subject, "-keyout", key, "-out", cert], check=True)
    (folder / f"{name}.pem").write_text(key.read_text() + cert.read_text())
    return key, cert


def python_without_mediastorm(folder):
    """It finds this environment's libraries, but not the .pth file by which an editable install is found."""
    venv.create(folder, symlinks=True)
    (libraries,) = folder.glob("lib/python*/site-packages")
    (libraries / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin" / Path(sys.executable).name
    assert subprocess.run([python, "-c", "import mediastorm.errors"], capture_output=True, cwd=folder).returncode == 1
    return python


@contextlib.contextmanager
def secure_broker(folder, password):
    layout, plan = StackLayout(Settings(folder)), StackPlan({})
    plan.choose_ports()
    plain, secure = plan.address("kafka"), plan.address("thrift")  # any free port will do
    launch = kafka.launch(layout, plan)
    quoted = password.replace("\\", "\\\\").replace('"', '\\"')
    logins = "org.apache.kafka.common.security"
    additions = {
        "listeners": f"PLAINTEXT://{plain},SECURE://{secure},CONTROLLER://127.0.0.1:{plan.ports['controller']}",
        "advertised.listeners": f"PLAINTEXT://{plain},SECURE://{secure}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.secure.plain.sasl.jaas.config": f'{logins}.plain.PlainLoginModule required user_ann="{quoted}";',
        "listener.name.secure.scram-sha-512.sasl.jaas.config": f"{logins}.scram.ScramLoginModule required;",
        "listener.name.secure.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(folder / "broker.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(folder / "client.crt"),
    }
    with (layout.conf("kafka") / "server.properties").open("a") as file:
        file.writelines(f"{key}={value}\n".replace("\\", "\\\\") for key, value in additions.items())
    launch.arguments.insert(0, "-XX:TieredStopAtLevel=1")
    process = ServiceProcess(layout, "kafka")
    process.start(launch)
    try:
        until(lambda: kafka.is_ready(plan), 180, f"the broker that logs to {process.log}")
        with contextlib.closing(KafkaAdminClient(bootstrap_servers=plain)) as admin:
            credential = UserScramCredentialUpsertion("ann", ScramMechanism.SCRAM_SHA_512, password)
            assert admin.alter_user_scram_credentials([credential]) == {"ann": None}
        yield secure
    finally:
        process.stop()


@pytest.fixture(scope="module")
def own_cluster(stack, tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("own-cluster"), f"team_{secrets.token_hex(4)}_mediastorm"
    password = f'{secrets.token_hex(8)} "quoted" back\\slash;'
    (_, broker_cert), (key, cert) = certificate(folder, "broker"), certificate(folder, "client")
    with secure_broker(folder, password) as address:
        values = {
            "kafka": address,
            "hbase": stack.hbase,
            "flink": stack.flink,
            "hbase_table": table,
            "checkpoints": (folder / "checkpoints").as_uri(),
            "python": str(python_without_mediastorm(folder / "python")),
            "parallelism": 1,
            "partitions": 2,
            "kafka_protocol": "SASL_SSL",
            "kafka_mechanism": "SCRAM-SHA-512",
            "kafka_username": "ann",
            "kafka_password": password,
            "kafka_ca_file": str(broker_cert),
            "kafka_cert_file": str(cert),
            "kafka_key_file": str(key),
        }
        yield OwnCluster(values, key.read_text())
    host, port = stack.hbase.split(":")
    with contextlib.closing(happybase.Connection(host, int(port), timeout=120_000)) as connection:
        if table.encode() in connection.tables():
            connection.delete_table(table, disable=True)
