"""Runs a command, and turns however it ends into an exit status and at most one message."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from gpuboost.cli import termination
from gpuboost.cli.arguments import UsageError, parse
from gpuboost.cli.messages import tell

FAILED = 1
BAD_USAGE = 2
# What a shell reports for a process that the signal killed.
INTERRUPTED = 130
PIPE_CLOSED = 141
TERMINATED = 143


def run_as_program() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with termination.as_ctrl_c():
        status = main(sys.argv[1:])
    if status:
        # Python flushes at exit, and would complain once more of a closed pipe or a full disk.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)


def main(argv: Sequence[str]) -> int:
    try:
        arguments = parse(argv)
        # Imported late, so that help and doctor work without the cli extra.
        command = import_module(f"gpuboost.cli.{arguments.command}")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("warning", str(message))
            command.run(arguments)
    except KeyboardInterrupt:
        return TERMINATED if termination.requested.is_set() else INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    except Exception as error:
        if os.environ.get("GPUBOOST_TRACEBACK") == "1":
            raise
        tell("error", _explain(error))
        return BAD_USAGE if isinstance(error, UsageError) else FAILED
    return 0


def _explain(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("pyarrow"):
        return (
            "This command needs PyArrow, which the cli extra installs. "
            "Run pip install '.[cli]' in a checkout of gpuboost."
        )
    if isinstance(error, ModuleNotFoundError) and error.name in ("dask", "distributed"):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    if isinstance(error, ValueError | OSError | RuntimeError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error}. GPUBOOST_TRACEBACK=1 shows where."
