"""Takes a model file apart and joins it again, from docs/model-file.md and without gpuboost."""

import hashlib
import json
import struct

import numpy as np

PREFIX_SIZE = 32


def split(payload):
    """The header's model, and the arrays."""
    (header_size,) = struct.unpack_from("<Q", payload, 24)
    start = PREFIX_SIZE + header_size
    header = json.loads(payload[PREFIX_SIZE:start].decode(errors="surrogatepass"))
    arrays = {}
    for entry in header["arrays"]:
        array = np.frombuffer(payload, entry["dtype"], entry["length"], start)
        arrays[entry["name"]] = array.copy()
        start += array.nbytes
    return header["model"], arrays


def header_of(model, arrays):
    listing = [{"name": name, "dtype": a.dtype.str, "length": len(a)} for name, a in arrays.items()]
    return {"arrays": listing, "model": model}


def sealed(header, arrays, version=1):
    """A file with true sizes and a true checksum, whatever it holds."""
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    body = text + b"".join(array.tobytes() for array in arrays.values())
    sizes = struct.pack("<IQQ", version, PREFIX_SIZE + len(body) + 32, len(text))
    return with_checksum(b"\x89gpuboost\r\n\x1a" + sizes + body)


def joined(model, arrays, version=1):
    return sealed(header_of(model, arrays), arrays, version)


def with_checksum(body):
    return body + hashlib.sha256(body).digest()
