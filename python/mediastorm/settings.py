"""A home's settings: `mediastorm.toml`, read once into one frozen, checked object."""

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import tomlkit
from msgspec import Meta

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_PARALLELISM
from mediastorm.toml_schema import Text, check_keys, keys_of, one_of, pop_tables, read_text, read_toml, whole
from mediastorm.topic_mapping import TopicMapping

FILE_NAME = "mediastorm.toml"
PASSWORD_VARIABLE = "MEDIASTORM_KAFKA_PASSWORD"

_ADDRESSES = ("kafka", "hbase", "flink")
_NO_FOLDER = re.compile(r"[a-z][a-z0-9+.-]+:/|[\w.-]+:\d{2,5}/?$", re.IGNORECASE)  # Path makes one slash of a URL's two
_PORT = r"([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5])"  # 1 to 65535
_HOST = rf"\s*[\w.-]+:{_PORT}\s*"
_Address = Annotated[str, Meta(pattern=rf"^({_HOST})?\Z", description='"HOST:PORT"')]
_Addresses = Annotated[str, Meta(pattern=rf"^({_HOST}(,{_HOST})*)?\Z", description='"HOST:PORT,HOST:PORT,..."')]
_Count = Annotated[int, Meta(ge=1, description="a whole number of 1 or more")]
_Folders = Annotated[tuple[Annotated[str, Meta(min_length=1)], ...], Meta(description='a list such as ["/photos"]')]
_Url = Annotated[
    str, Meta(pattern=r"^(https?://[^\s@]+)?\Z", description='"https://HOST:PORT", with no password in it')
]
_Prefixes = Annotated[
    tuple[Annotated[str, Meta(pattern=r"^s3://[\w.-]+(/[^*]*)?\Z")], ...],
    Meta(description='a list such as ["s3://bucket/uploads/"], with no *'),
]
_TABLE = Meta(pattern=r"(?a)^(\w+:)?\w[\w.-]*\Z", description='"TABLE" or "NAMESPACE:TABLE", in letters, digits, _ . -')
_SASL_KEYS = ("kafka_mechanism", "kafka_username", "kafka_password")
# Each with the blocks that it must hold. A key must be PKCS #8, because Java reads no other.
_PEM_KEYS = {"kafka_ca_file": "CERTIFICATE", "kafka_cert_file": "CERTIFICATE", "kafka_key_file": "PRIVATE KEY"}


class Secret(str):
    """Text that does not show in the repr of what holds it. kafka-python logs its options so."""

    def __repr__(self) -> str:
        return "'******'"


class Pem(NamedTuple):
    """What the files for Kafka's TLS hold. It travels with a job, to machines that lack the files."""

    ca: str = ""
    cert: str = ""
    key: str = ""


@dataclass(frozen=True)
class Settings:
    """The annotated fields are the keys of `mediastorm.toml`. docs/reference/settings.md describes them."""

    home: Path
    kafka: _Addresses = ""
    hbase: _Address = ""
    flink: _Address = ""
    hbase_table: Annotated[str, _TABLE] = "mediastorm"
    checkpoints: Text = ""
    python: Text = ""
    parallelism: Annotated[int, whole(1, MAX_PARALLELISM)] = 2
    max_parallelism: Annotated[int, whole(0, MAX_PARALLELISM)] = 0
    rescale_seconds: Annotated[int, whole(10, 86_400)] = 30
    partitions: _Count = 4
    search_memory_mb: _Count = 2048
    search_cache_mb: _Count = 32_768
    image_folders: _Folders = ()
    server_folders: _Folders = ()
    server_models: Annotated[tuple[str, ...], Meta(description='a list such as ["facebook/dinov2-*"]')] = ()
    kafka_protocol: Annotated[str, one_of("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")] = "PLAINTEXT"
    kafka_mechanism: Annotated[str, one_of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")] = "PLAIN"
    kafka_username: Text = ""
    kafka_password: Text = dataclasses.field(default="", repr=False)
    kafka_ca_file: Text = ""
    kafka_cert_file: Text = ""
    kafka_key_file: Text = ""
    schema_registry: _Url = ""
    schema_registry_username: Text = ""
    schema_registry_password: Text = dataclasses.field(default="", repr=False)
    s3_prefixes: _Prefixes = ()
    s3_endpoint: _Url = ""
    s3_region: Text = ""
    s3_key_id: Text = ""
    s3_secret: Text = dataclasses.field(default="", repr=False)
    topics: tuple[TopicMapping, ...] = dataclasses.field(default=(), hash=False)
    pem: Pem = dataclasses.field(default=Pem(), repr=False)

    @property
    def embedded(self) -> bool:
        return not self.kafka

    @property
    def kafka_uses_sasl(self) -> bool:
        return self.kafka_protocol.startswith("SASL")

    @property
    def kafka_uses_tls(self) -> bool:
        return self.kafka_protocol.endswith("SSL")

    @property
    def path(self) -> Path:
        return self.home / FILE_NAME

    @property
    def logs(self) -> Path:
        return self.home / "logs"

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Every key of the file."""
        return {key: getattr(cls, key) for key in keys_of(cls)}

    @classmethod
    def load(cls, home: str | os.PathLike[str] | None = None) -> "Settings":
        """Read the settings of `home`, else of $MEDIASTORM_HOME, else of `.mediastorm`."""
        given = os.fspath(home or os.environ.get("MEDIASTORM_HOME") or ".mediastorm")
        if _NO_FOLDER.match(given):  # not shown, since it may hold a password
            raise UsageError(
                "the home is a URL or an address, and must be a folder on this machine. Call a `mediastorm serve` with "
                "mediastorm.open(URL) or any HTTP client (its /docs lists the routes). For a cluster, give a folder "
                f"whose {FILE_NAME} names kafka, hbase and flink. Give the full path of a folder that has such a name"
            )
        folder = Path(given).expanduser().resolve()
        if folder.is_file():
            raise UsageError(f"the home {folder} is a file; give --home a folder")
        path = folder / FILE_NAME
        values = read_toml(path) if path.exists() else {}
        values |= {key: str(values[key]).upper() for key in ("kafka_protocol", "kafka_mechanism") if key in values}
        topics = tuple(TopicMapping.read(path, *table, cls) for table in pop_tables(path, values, "topics").items())
        values = check_keys(path, values, cls, topics=TopicMapping)
        values |= {key: "".join(values.get(key, "").split()) for key in _ADDRESSES}
        missing = [key for key in _ADDRESSES if not values.get(key)]
        if 0 < len(missing) < len(_ADDRESSES):
            raise UsageError(
                f"{path} has no address for {' or '.join(missing)}; give kafka, hbase and flink, "
                "or none of them to use the embedded store"
            )
        for key in ("image_folders", "server_folders"):
            values[key] = tuple(str(folder / Path(one).expanduser()) for one in values.get(key, ()))
        return _with_credentials(cls(home=folder, topics=topics, **values), values)

    def save(self, **changes: object) -> "Settings":
        """Write these keys, keeping the user's other keys and comments, and return the new settings."""
        document = tomlkit.parse(read_text(self.path) if self.path.exists() else "")
        document.update(changes)
        self.home.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".draft")
        draft.touch()
        if self.path.exists():  # it may hold a password
            draft.chmod(self.path.stat().st_mode)
        draft.write_text(tomlkit.dumps(document), encoding="utf-8")
        draft.replace(self.path)
        return self.load(self.home)


def user_cache() -> Path:
    """Where jars and benchmark data are kept for all of this user's homes."""
    chosen = os.environ.get("MEDIASTORM_CACHE")
    return Path(chosen) if chosen else Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mediastorm"


def _with_credentials(settings: Settings, given: dict[str, Any]) -> Settings:
    path = settings.path
    # Ignoring them would connect in the clear a user who thinks otherwise.
    for keys, used, protocols in (
        (_SASL_KEYS, settings.kafka_uses_sasl, "SASL_SSL or SASL_PLAINTEXT"),
        (_PEM_KEYS, settings.kafka_uses_tls, "SASL_SSL or SSL"),
    ):
        if not used and (idle := next((key for key in keys if given.get(key)), None)):
            advice = f"set kafka_protocol to {protocols}"
            raise UsageError(f"{path}: {idle} does nothing with {settings.kafka_protocol}; {advice}")
    if settings.kafka_uses_sasl and not settings.kafka_username:
        raise UsageError(f"{path}: {settings.kafka_protocol} needs a kafka_username")
    if bool(settings.kafka_cert_file) != bool(settings.kafka_key_file):
        raise UsageError(f"{path}: give both kafka_cert_file and kafka_key_file, or neither; they may name one file")
    for pair in (("s3_key_id", "s3_secret"), ("schema_registry_username", "schema_registry_password")):
        if len({bool(given.get(key)) for key in pair}) > 1:
            raise UsageError(f"{path}: give both {pair[0]} and {pair[1]}, or neither")
    for one in settings.topics:
        if {one.format, one.keys_are} & {"avro", "protobuf"} and not settings.schema_registry:
            raise UsageError(f'{path}: {one.topic} needs schema_registry = "https://HOST:PORT" above the first heading')
    password = os.environ.get(PASSWORD_VARIABLE, "").rstrip("\r\n") or settings.kafka_password
    ca, cert, key = (_read_pem(settings, key, block) for key, block in _PEM_KEYS.items())
    return dataclasses.replace(
        settings, kafka_password=Secret(password if settings.kafka_uses_sasl else ""), pem=Pem(ca, cert, Secret(key))
    )


def _read_pem(settings: Settings, key: str, block: str) -> str:
    if not (name := getattr(settings, key)):
        return ""
    file = settings.home / Path(name).expanduser()
    try:
        text = "\n".join(line.strip() for line in file.read_text(errors="replace").splitlines())
    except OSError as error:
        raise UsageError(f"{settings.path}: the {key} {file} cannot be read: {error.strerror}") from None
    if not (blocks := re.findall(f"-----BEGIN {block}-----[\\sA-Za-z0-9+/=]+-----END {block}-----", text)):
        command = "pkcs8 -topk8 -nocrypt" if block == "PRIVATE KEY" else "x509"
        advice = f"`openssl {command} -in FILE` converts other forms"
        raise UsageError(f"{settings.path}: the {key} {file} has no BEGIN {block} block; {advice}")
    return "\n".join(blocks) + "\n"
