"""Writes a file completely or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a temporary path with the same file name, which becomes `path` if the block succeeds.

    A symbolic link is followed, and an existing file's permissions are kept.
    """
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if path.exists() and not path.is_file():
        yield path  # a pipe or a device must be written to, never replaced
        return
    target = Path(os.path.realpath(path))
    with _folder_beside(target) as folder:
        temporary = Path(folder, path.name)
        yield temporary
        _flush(temporary, os.O_RDWR)
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    if os.name == "posix":  # Windows cannot open a folder
        _flush(target.parent, os.O_RDONLY)


def _folder_beside(target: Path) -> TemporaryDirectory[str]:
    """Only a move within one file system is atomic."""
    try:
        return TemporaryDirectory(prefix=".gpuboost-", dir=target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from None


def _flush(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
