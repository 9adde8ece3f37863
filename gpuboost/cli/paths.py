"""What a file's name says about it, and the guard around every output."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuboost.formats.atomic import replacing

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".tsv": "tsv", ".tab": "tsv"}
_UNSUPPORTED = {".xlsx", ".xls", ".ods", ".zip", ".xz", ".json", ".jsonl", ".feather", ".arrow"}


def compression_of(path: Path) -> str | None:
    return _COMPRESSIONS.get(path.suffix.lower())


def _suffix_of(path: Path) -> str:
    return Path(path.stem if compression_of(path) else path).suffix.lower()


def names_table(path: Path) -> bool:
    return _suffix_of(path) in {".csv", *_FORMATS}


def format_of(path: Path) -> str:
    suffix = _suffix_of(path)
    if suffix in _UNSUPPORTED:
        raise ValueError(
            f"{path}: {suffix} files are not supported. Use Parquet, or CSV or TSV, which may be "
            f"compressed as {', '.join(_COMPRESSIONS)}."
        )
    return _FORMATS.get(suffix, "csv")


@contextmanager
def guarded_output(path: Path, *inputs: Path) -> Iterator[Path]:
    """`replacing`, for a path that is no input. It fails on entry if `path` cannot be written."""
    if path.exists():
        for source in inputs:
            if source.exists() and path.samefile(source):
                raise ValueError(f"Writing {path} would replace the input {source}.")
            if names_table(path) and source.resolve() in path.resolve().parents:
                raise ValueError(f"Writing {path} would replace a table in the input {source}.")
        if not os.access(path, os.W_OK):
            raise ValueError(f"{path} is read-only.")
    with replacing(path) as temporary:
        yield temporary
