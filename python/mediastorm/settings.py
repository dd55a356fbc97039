"""A home's settings: `mediastorm.toml`, read once into one frozen, checked object."""

import codecs
import dataclasses
import difflib
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from mediastorm.errors import UsageError
from mediastorm.limits import MAX_PARALLELISM

FILE_NAME = "mediastorm.toml"
PASSWORD_VARIABLE = "MEDIASTORM_KAFKA_PASSWORD"

_ADDRESSES = ("kafka", "hbase", "flink")
_HOST_AND_PORT = re.compile(r"[\w.-]+:(\d{1,5})")
_TABLE = re.compile(r"(\w+:)?\w[\w.-]*", re.ASCII)
_CHOICES = {
    "kafka_protocol": ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
    "kafka_mechanism": ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"),
}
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
    """Every field but `home` and `pem` is a key of `mediastorm.toml`. docs/settings.md describes them."""

    home: Path
    kafka: str = ""
    hbase: str = ""
    flink: str = ""
    hbase_table: str = "mediastorm"
    checkpoints: str = ""
    python: str = ""
    parallelism: int = 2
    partitions: int = 4
    search_memory_mb: int = 2048
    image_folders: tuple[str, ...] = ()
    kafka_protocol: str = "PLAINTEXT"
    kafka_mechanism: str = "PLAIN"
    kafka_username: str = ""
    kafka_password: str = dataclasses.field(default="", repr=False)
    kafka_ca_file: str = ""
    kafka_cert_file: str = ""
    kafka_key_file: str = ""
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
        return {field.name: field.default for field in dataclasses.fields(cls) if field.name not in ("home", "pem")}

    @classmethod
    def load(cls, home: str | os.PathLike[str] | None = None) -> "Settings":
        """Read the settings of `home`, else of $MEDIASTORM_HOME, else of `.mediastorm`."""
        folder = Path(home or os.environ.get("MEDIASTORM_HOME") or ".mediastorm").expanduser().resolve()
        if folder.is_file():
            raise UsageError(f"the home {folder} is a file; give --home a folder")
        path = folder / FILE_NAME
        try:
            values = tomllib.loads(_read_text(path))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise UsageError(f"{path} is not valid TOML: {error}") from None
        values = {key: _checked(path, key, value, cls.defaults()) for key, value in values.items()}
        missing = [key for key in _ADDRESSES if not values.get(key)]
        if 0 < len(missing) < len(_ADDRESSES):
            raise UsageError(
                f"{path} has no address for {' or '.join(missing)}; give kafka, hbase and flink, "
                "or none of them to use the embedded store"
            )
        folders = tuple(str(folder / Path(one).expanduser()) for one in values.pop("image_folders", ()))
        return _with_credentials(cls(home=folder, image_folders=folders, **values), values)

    def save(self, **changes: str | int) -> "Settings":
        """Write these keys, keeping the user's other keys and comments, and return the new settings."""
        document = tomlkit.parse(_read_text(self.path))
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


def _read_text(path: Path) -> str:
    data = path.read_bytes() if path.exists() else b""
    return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")


def _checked(path: Path, key: str, value: Any, defaults: dict[str, object]) -> Any:
    if key not in defaults:
        near = difflib.get_close_matches(key.lower(), defaults, n=1)
        advice = f"did you mean {near[0]}?" if near else f"the settings are {', '.join(defaults)}"
        raise UsageError(f"{path}: there is no setting {key!r}; {advice}")

    def wrong(advice: str) -> UsageError:
        # A table or a URL may hold a password too.
        hidden = key == "kafka_password" or isinstance(value, dict) or "@" in str(value)
        return UsageError(f"{path}: {key} is {'wrong' if hidden else repr(value)}; {advice}")

    if isinstance(defaults[key], int):
        if type(value) is not int or value < 1:
            raise wrong("it must be a whole number of 1 or more, without quotes")
        if key == "parallelism" and value > MAX_PARALLELISM:
            raise wrong(f"it must be {MAX_PARALLELISM} or less")
    elif isinstance(defaults[key], tuple):
        if not isinstance(value, list) or not all(isinstance(one, str) and one for one in value):
            raise wrong('write it as a list, such as ["/data/photos"]')
    elif not isinstance(value, str):
        raise wrong("it must be text in quotes")
    elif key in _ADDRESSES and value:
        addresses = [address.strip() for address in (value.split(",") if key == "kafka" else [value])]
        if not all((found := _HOST_AND_PORT.fullmatch(one)) and 0 < int(found[1]) < 2**16 for one in addresses):
            raise wrong('write it as "HOST:PORT"')
        return ",".join(addresses)
    elif key in _CHOICES:
        if value.upper() not in _CHOICES[key]:
            raise wrong(f"choose one of {', '.join(_CHOICES[key])}")
        return value.upper()
    elif key == "hbase_table" and not _TABLE.fullmatch(value):
        raise wrong('write it as "TABLE" or "NAMESPACE:TABLE", in letters, digits and _ . -')
    return value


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
