"""Keep the ports between Flink and its Python workers on loopback.

Beam, which runs the workers, picks a loopback address for each of its gRPC servers and then binds only the address's
port, on every interface. No setting changes that. So one class is copied with `forPort(address.getPort())` turned
into `forAddress(address)`, and the copy goes first on the class path.
"""

import hashlib
import struct
import zipfile
from pathlib import Path

from mediastorm.errors import ServiceError

_CLASS = "org/apache/beam/sdk/fn/server/ServerFactory$InetSocketAddressServerFactory.class"
_BUILDER = b"org/apache/beam/vendor/grpc/v1p60p1/io/grpc/netty/NettyServerBuilder"
# The numbers below hold for this class alone. `javap -c -v -p` shows them for another.
_SHA256 = "c1118447c1a3ca918c1a766c1319a42789455667f0ad312689ffabed3849cfe9"
_END_OF_CONSTANTS = 6242
_GET_PORT, _FOR_PORT, _BUILDER_CLASS = 24, 25, 138

_UTF8, _METHOD, _NAME_AND_TYPE = 1, 10, 12
_INVOKE_VIRTUAL, _INVOKE_STATIC = 0xB6, 0xB8


def write_patch(flink_python_jar: Path, patch_jar: Path) -> None:
    with zipfile.ZipFile(flink_python_jar) as jar:
        original = jar.read(_CLASS) if _CLASS in jar.namelist() else b""
    if hashlib.sha256(original).hexdigest() != _SHA256:
        raise ServiceError(
            f"{flink_python_jar} is not from the Flink that mediastorm needs; `pip check` names the right version"
        )
    with zipfile.ZipFile(patch_jar, "w") as jar:
        jar.writestr(_CLASS, _patched(original))


def _patched(original: bytes) -> bytes:
    (first,) = struct.unpack_from(">H", original, 8)
    texts = [b"forAddress", b"(Ljava/net/SocketAddress;)L" + _BUILDER + b";"]
    constants = [struct.pack(">BH", _UTF8, len(text)) + text for text in texts]
    constants.append(struct.pack(">BHH", _NAME_AND_TYPE, first, first + 1))
    constants.append(struct.pack(">BHH", _METHOD, _BUILDER_CLASS, first + 2))
    old_call = struct.pack(">BHBH", _INVOKE_VIRTUAL, _GET_PORT, _INVOKE_STATIC, _FOR_PORT)
    new_call = struct.pack(">3xBH", _INVOKE_STATIC, first + 3)  # Three no-ops keep every offset as it is.
    return b"".join(
        [
            original[:8],
            struct.pack(">H", first + len(constants)),
            original[10:_END_OF_CONSTANTS],
            *constants,
            original[_END_OF_CONSTANTS:].replace(old_call, new_call),
        ]
    )
