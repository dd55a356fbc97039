"""A real S3 server, MinIO, on loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import requests

import mediastorm
from mediastorm.settings import Settings
from support.waiting import until

KEY_ID, SECRET = "the-tests", "the-secret-of-the-tests"


class Minio:
    def __init__(self, folder):
        import boto3

        self.program = shutil.which("minio") or shutil.which("minio", path=Path(sys.prefix, "minio", "bin"))
        assert self.program, "these tests need MinIO; install conda-forge's minio-server, as `make minio` does"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address, self.folder = f"127.0.0.1:{free.getsockname()[1]}", folder
        self.url = f"http://{self.address}"
        self.client = boto3.client("s3", endpoint_url=self.url, aws_access_key_id=KEY_ID, aws_secret_access_key=SECRET)

    def start(self, **variables):
        variables |= {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(self.folder)}
        variables |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
        command = [self.program, "server", "--quiet", "--address", self.address, self.folder / "data"]
        self.process = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        until(self._is_ready, what="MinIO")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _is_ready(self):
        try:
            return requests.get(f"{self.url}/minio/health/cluster", timeout=5).ok
        except requests.ConnectionError:
            return False


class Bucket:
    """Only its folder `in/` is allowed."""

    def __init__(self, server):
        self.server, self.name = server, f"bucket-{secrets.token_hex(4)}"
        server.client.create_bucket(Bucket=self.name)
        self.url = f"s3://{self.name}"
        self.settings = {"s3_endpoint": server.url, "s3_key_id": KEY_ID, "s3_secret": SECRET}
        self.settings["s3_prefixes"] = [f"{self.url}/in"]

    def put(self, key, content):
        self.server.client.put_object(Bucket=self.name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def remove(self, key):
        self.server.client.delete_object(Bucket=self.name, Key=key)

    def listed(self):
        return [one["Key"] for one in self.server.client.list_objects_v2(Bucket=self.name).get("Contents", ())]


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    (server := Minio(tmp_path_factory.mktemp("minio"))).start()
    yield server
    server.stop()


@pytest.fixture
def bucket(minio):
    return Bucket(minio)


@pytest.fixture
def s3_home(bucket, tmp_path):
    with mediastorm.open(Settings.load(tmp_path / "home").save(**bucket.settings).home) as opened:
        yield opened


@pytest.fixture
def configured(stack):
    """Opens the stack's home with more settings, until the test is over."""
    before, homes = stack.path.read_bytes(), []

    def opened(**settings):
        homes.append(mediastorm.open(stack.save(**settings).home))
        return homes[-1]

    yield opened
    stack.path.write_bytes(before)
    for home in homes:
        home.close()
