"""A home's settings: `mediastorm.toml`, read once into one frozen, checked object."""

import codecs
import dataclasses
import difflib
import os
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from mediastorm.errors import UsageError

FILE_NAME = "mediastorm.toml"
_ADDRESSES = ("kafka", "hbase", "flink")
_HOST_AND_PORT = re.compile(r"[\w.-]+:\d{1,5}")


@dataclass(frozen=True)
class Settings:
    """Every field but `home` is a key of `mediastorm.toml`. docs/settings.md describes them."""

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

    @property
    def embedded(self) -> bool:
        return not self.kafka

    @property
    def path(self) -> Path:
        return self.home / FILE_NAME

    @property
    def logs(self) -> Path:
        return self.home / "logs"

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
        defaults = {field.name: field.default for field in dataclasses.fields(cls) if field.name != "home"}
        for key, value in values.items():
            _check(path, key, value, defaults)
        missing = [key for key in _ADDRESSES if not values.get(key)]
        if 0 < len(missing) < len(_ADDRESSES):
            raise UsageError(
                f"{path} has no address for {' or '.join(missing)}; give kafka, hbase and flink, "
                "or none of them to use the embedded store"
            )
        folders = tuple(str(folder / Path(one).expanduser()) for one in values.pop("image_folders", ()))
        return cls(home=folder, image_folders=folders, **values)

    def save(self, **changes: str | int) -> "Settings":
        """Write these keys, keeping the user's other keys and comments, and return the new settings."""
        document = tomlkit.parse(_read_text(self.path))
        document.update(changes)
        self.home.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_suffix(".draft")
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


def _check(path: Path, key: str, value: object, defaults: dict[str, object]) -> None:
    if key not in defaults:
        near = difflib.get_close_matches(key.lower(), defaults, n=1)
        advice = f"did you mean {near[0]}?" if near else f"the settings are {', '.join(defaults)}"
        raise UsageError(f"{path}: there is no setting {key!r}; {advice}")
    if isinstance(defaults[key], int):
        if type(value) is not int or value < 1:
            raise UsageError(f"{path}: {key} is {value!r}; it must be a whole number of 1 or more, without quotes")
    elif isinstance(defaults[key], tuple):
        if not isinstance(value, list) or not all(isinstance(one, str) and one for one in value):
            raise UsageError(f'{path}: {key} is {value!r}; write it as a list, such as ["/data/photos"]')
    elif not isinstance(value, str):
        raise UsageError(f"{path}: {key} is {value!r}; it must be text in quotes")
    elif key in _ADDRESSES and value:
        addresses = value.split(",") if key == "kafka" else [value]
        if not all(_HOST_AND_PORT.fullmatch(address.strip()) for address in addresses):
            raise UsageError(f'{path}: {key} is {value!r}; write it as "HOST:PORT"')
