"""Opens a table that the command line names."""

from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from stat import S_ISREG

from gpuboost.cli.paths import format_of
from gpuboost.cli.reading.delimited import DelimitedSource
from gpuboost.cli.reading.parquet import ParquetSource
from gpuboost.cli.reading.source import Source


def open_table(path: Path, arguments: Namespace, wanted: Collection[str]) -> Source:
    """`wanted` are names that its header should hold."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder, which only train reads. Pass one file at a time.")
    if not S_ISREG(path.stat().st_mode):
        raise ValueError(f"{path} is no regular file. A table may have to be read more than once.")
    if format_of(path) == "parquet":
        return ParquetSource(path)
    return DelimitedSource(
        path,
        wanted,
        encoding=arguments.encoding,
        separator=arguments.separator,
        header_line=arguments.header_line,
    )
