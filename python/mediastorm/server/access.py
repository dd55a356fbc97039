"""Who may ask: the tokens, and the checks that keep other sites' pages out."""

import hmac
import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mediastorm.errors import UsageError
from mediastorm.server.replies import RequestError

TOKEN_VARIABLE, READ_TOKEN_VARIABLE = "MEDIASTORM_TOKEN", "MEDIASTORM_READ_TOKEN"

_TOKEN = re.compile(r"[!-~]{16,512}")
_LOOPBACK_HOST = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_MAKE_ONE = "`python3 -c 'import secrets; print(secrets.token_urlsafe())'` makes one"

Headers = Mapping[bytes, bytes]


@dataclass(frozen=True)
class Tokens:
    """With neither, the server is open to every program on this machine."""

    full: bytes = field(default=b"", repr=False)
    read_only: bytes = field(default=b"", repr=False)

    def __bool__(self) -> bool:
        return bool(self.full or self.read_only)

    @classmethod
    def load(cls, file: Path | None = None, read_only_file: Path | None = None) -> "Tokens":
        tokens = cls(_token(file, TOKEN_VARIABLE), _token(read_only_file, READ_TOKEN_VARIABLE))
        if tokens and tokens.full == tokens.read_only:
            raise UsageError(f"the read-only token is the same as the full one, and so could write; {_MAKE_ONE}")
        return tokens

    def check_address(self, address: str) -> None:
        if not self and not ipaddress.ip_address(address).is_loopback:
            raise UsageError(
                f"other machines can reach {address}, so it needs a token: set {TOKEN_VARIABLE}, or give "
                f"--token-file; {_MAKE_ONE}"
            )

    def may_write(self, headers: Headers) -> bool:
        """False for the read-only token. Raises RequestError for a caller who may not even read."""
        if not self:
            return True
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not (given := given.strip()):
            raise RequestError(401, "this server needs a token; send the header `Authorization: Bearer TOKEN`")
        if hmac.compare_digest(given, self.full):
            return True
        if hmac.compare_digest(given, self.read_only):
            return False
        raise RequestError(401, "that is not one of this server's tokens")


def check_host(headers: Headers) -> None:
    """For a server with no token. Another site can point a name of its own at 127.0.0.1, but not use ours."""
    if not _LOOPBACK_HOST.fullmatch(headers.get(b"host", b"localhost")):
        raise RequestError(403, "without a token this server answers only as localhost or 127.0.0.1; start it with one")


def check_site(headers: Headers) -> None:
    """A browser says whose page is asking, in headers that the page cannot set. Other programs send neither."""
    if (site := headers.get(b"sec-fetch-site")) is not None:
        ours = site in (b"same-origin", b"none")
    else:
        ours = b"origin" not in headers or headers[b"origin"].partition(b"://")[2] == headers.get(b"host")
    if not ours:
        raise RequestError(403, "a page from another site cannot use this server; call it from that site's own server")


def _token(file: Path | None, variable: str) -> bytes:
    text = os.environ.pop(variable, None)  # so that no child process inherits it
    if file:
        try:
            text = file.read_text("utf-8-sig", "replace")
        except OSError as error:
            raise UsageError(f"cannot read the token file: {error.strerror}; give a file's path, not a token") from None
    if text is None:
        return b""
    if not _TOKEN.fullmatch(text.strip()):
        raise UsageError(
            f"{file or variable} must hold 16 to 512 ASCII characters, as UTF-8, and no spaces; {_MAKE_ONE}"
        )
    return text.strip().encode()
