"""The bytes of a model file: a prefix, a JSON header, arrays, and a SHA-256 of them all."""

import hashlib
import json
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO, NoReturn

import numpy as np

from gpuboost.formats.expect import brief, fields_of, require

VERSION = 1
# As in PNG, the bytes around the name show a transfer that treated the file as text.
MAGIC = b"\x89gpuboost\r\n\x1a"
PREFIX = struct.Struct("<12sIQQ")  # the magic, the version, the file's size, the header's size
DIGEST_SIZE = hashlib.sha256().digest_size
MAX_NESTING = 32
_DTYPES = ("|u1", "<i4", "<i8", "<f8")


def pack(model: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    listing = [
        {"name": name, "dtype": array.dtype.str, "length": len(array)}
        for name, array in arrays.items()
    ]
    # JSON's own escapes would join two lone surrogates into one character.
    header = json.dumps(
        {"arrays": listing, "model": model},
        ensure_ascii=False,
        allow_nan=False,
        sort_keys=True,
        separators=(",", ":"),
    ).encode(errors="surrogatepass")
    size = PREFIX.size + len(header) + sum(array.nbytes for array in arrays.values()) + DIGEST_SIZE
    parts = [PREFIX.pack(MAGIC, VERSION, size, len(header)), header]
    parts += [array.tobytes() for array in arrays.values()]
    return b"".join([*parts, _digest(*parts)])


def unpack(file: BinaryIO) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """What `pack` was given. The arrays are read-only views of the file's bytes."""
    # The prefix is read alone, so that a huge file of another kind costs nothing.
    prefix = file.read(PREFIX.size)
    require(prefix, "it is empty")
    require(MAGIC.startswith(prefix[: len(MAGIC)]), "it is not a gpuboost model file")
    require(len(prefix) == PREFIX.size, f"it is truncated after {len(prefix)} bytes")
    _, version, size, header_size = PREFIX.unpack(prefix)
    require(version > 0, "it is corrupt: there is no format version 0")
    require(
        version <= VERSION,
        f"it has format version {version}, which is newer than this release's {VERSION}. "
        "Upgrade gpuboost",
    )

    rest = memoryview(file.read())
    found = len(prefix) + len(rest)
    require(found >= size, f"it is truncated: it has {found:,} of its {size:,} bytes")
    require(found == size, f"it is corrupt: it has {found:,} bytes, and should have {size:,}")
    body, digest = rest[:-DIGEST_SIZE], rest[-DIGEST_SIZE:]
    require(digest == _digest(prefix, body), "it is corrupt: its checksum does not match")

    require(header_size <= len(body), "the header is longer than the file")
    header = _parse_json(bytes(body[:header_size]))
    listing, model = fields_of(header, "the header", arrays=list, model=dict)
    return model, _cut_arrays(listing, body[header_size:])


def _digest(*parts: bytes | memoryview) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()


def _parse_json(text: bytes) -> Any:
    # The parser recurses in C, and can overflow the stack where the recursion limit was raised.
    require(_nesting(text) <= MAX_NESTING, f"the header is nested more than {MAX_NESTING} deep")
    try:
        return json.loads(text.decode(errors="surrogatepass"), parse_constant=_refuse_constant)
    except ValueError as error:
        raise ValueError(f"the header is not JSON ({error})") from error


def _nesting(text: bytes) -> int:
    unescaped = np.frombuffer(text.replace(b"\\\\", b"").replace(b'\\"', b""), "S1")
    outside_strings = unescaped[~np.logical_xor.accumulate(unescaped == b'"')]
    brackets = outside_strings[np.isin(outside_strings, [b"[", b"{", b"]", b"}"])]
    return int(np.where(np.isin(brackets, [b"[", b"{"]), 1, -1).cumsum().max(initial=0))


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"it holds {name}")


def _cut_arrays(listing: list[Any], data: memoryview) -> dict[str, np.ndarray]:
    arrays = {}
    for entry in listing:
        name, dtype, length = fields_of(entry, "an array", name=str, dtype=str, length=int)
        require(name not in arrays, f"the array {brief(name)} appears twice")
        require(dtype in _DTYPES, f"the array {brief(name)} has the unknown dtype {brief(dtype)}")
        size = length * np.dtype(dtype).itemsize
        require(0 <= size <= len(data), f"the array {brief(name)} does not fit in the file")
        arrays[name], data = np.frombuffer(data[:size], dtype), data[size:]
    require(not data, f"{len(data):,} bytes belong to no array")
    return arrays
