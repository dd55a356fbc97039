import pickle
import re
import ssl
from pathlib import Path

import pytest

from mediastorm.errors import UsageError
from mediastorm.io.kafka.security import java_properties, python_options, without_secrets
from mediastorm.settings import Settings

PROJECT = Path(__file__).parents[1]
CLUSTER = 'kafka = "k:9092"\nhbase = "h:9090"\nflink = "f:8081"\n'
SASL = CLUSTER + 'kafka_protocol = "sasl_ssl"\nkafka_username = "ann"\n'


def load(folder, text):
    (folder / "mediastorm.toml").write_text(text)
    return Settings.load(folder)


def test_the_manual_has_every_key_and_every_variable():
    page = (PROJECT / "docs/reference/settings.md").read_text()
    sources = PROJECT.glob("python/**/*.py")
    variables = {name for file in sources for name in re.findall(r"\bMEDIASTORM_[A-Z_]+", file.read_text())}
    assert {"MEDIASTORM_HOME", "MEDIASTORM_KAFKA_PASSWORD"} < variables
    assert [name for name in [*Settings.defaults(), *variables] if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLUSTER + 'kafka_protocol = "TLS"', 'one of "PLAINTEXT", "SSL"'),
        (CLUSTER + 'kafka_protocol = "SASL_SSL"', "needs a kafka_username"),
        (CLUSTER + 'kafka_username = "ann"', "does nothing with PLAINTEXT; set kafka_protocol"),
        (CLUSTER + 'kafka_ca_file = "ca.pem"', "does nothing with PLAINTEXT; set kafka_protocol"),
        (SASL + 'kafka_mechanism = "GSSAPI"', 'one of "PLAIN", "SCRAM'),
        (SASL + 'kafka_ca_file = "ca.pem"', "ca.pem cannot be read"),
        (SASL + 'kafka_ca_file = "mediastorm.toml"', "has no BEGIN CERTIFICATE block"),
        (SASL + 'kafka_cert_file = "me.pem"', "both kafka_cert_file and kafka_key_file"),
        ('hbase_table = "my table"', "NAMESPACE:TABLE"),
        ("parallelism = 100000", "from 1 to 720"),
        ('partitions = "4"', "without quotes"),
        ("partitions = true", "a whole number"),
        ('image_folders = "/photos"', "a list such as"),
        ("Partition = 4", "did you mean 'partitions'"),
        ("pem = 1", "no key 'pem'"),
        ("python = “python3”", "curly quotes"),
        (CLUSTER.replace("9092", "99999"), "HOST:PORT"),
    ],
)
def test_a_wrong_setting_is_explained(tmp_path, text, said):
    with pytest.raises(UsageError, match=said):
        load(tmp_path, text)


@pytest.mark.parametrize(
    "text",
    [
        SASL + "kafka_password = 31337",
        SASL + 'kafka_pasword = "31337"',
        SASL + 'kafka_password = "31337',
        '[kafka]\npassword = "31337"',
        CLUSTER.replace("k:9092", "ann:31337@k:9092"),
    ],
)
def test_no_error_quotes_a_password(tmp_path, text):
    with pytest.raises(UsageError) as raised:
        load(tmp_path, text)
    assert "31337" not in str(raised.value).replace(str(tmp_path), "")


def test_the_variable_wins_and_reaches_both_clients_and_a_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDIASTORM_KAFKA_PASSWORD", 'a"b\\c\n')
    settings = pickle.loads(pickle.dumps(load(tmp_path, SASL + 'kafka_password = "old"')))
    options, login = python_options(settings), java_properties(settings)["sasl.jaas.config"]
    assert options["sasl_plain_password"] == 'a"b\\c'
    assert options["ssl_context"].verify_mode == ssl.CERT_REQUIRED
    assert options["ssl_context"].check_hostname
    assert login.endswith('PlainLoginModule required username="ann" password="a\\"b\\\\c";')
    assert without_secrets(settings, login).endswith('password="******";')
    assert 'a"b' not in repr(options) + repr(settings)


def test_a_missing_password_stops_only_what_needs_kafka(tmp_path):
    settings = load(tmp_path, SASL)
    with pytest.raises(UsageError, match="set MEDIASTORM_KAFKA_PASSWORD"):
        python_options(settings)


def test_saving_keeps_the_file_private(tmp_path):
    settings = load(tmp_path, "parallelism = 3")
    settings.path.chmod(0o600)
    assert settings.save(partitions=5).parallelism == 3
    assert settings.path.stat().st_mode & 0o777 == 0o600
