"""Compiles the runtime and CUDA source with g++, through a cache on disk."""

import ctypes
import fcntl
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

from . import translation
from .errors import EmulatorError
from .records import KernelRecord

NATIVE = Path(__file__).parent / "native"
COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-pipe")
RUNTIME_FLAGS = ("-O2", "-fno-semantic-interposition", "-fcf-protection=none", "-Wl,-Bsymbolic")
KERNEL_FLAGS = (
    *("-ffp-contract=off", "-fno-math-errno", "-fno-builtin", "-fno-strict-aliasing", "-fwrapv"),
    *("-fno-threadsafe-statics", "-fno-plt", "-w", "-nostdinc", "-fmax-errors=5"),
    # With the default libraries g++ would link the real sanitisers in place of our hooks.
    *("-nodefaultlibs", "-Wl,--no-undefined"),
)
PLAIN_FLAGS = ("-O2",)
# -Og neither moves a load out from under its condition nor duplicates code. The first would
# invent races, and the second would split warp instructions.
CHECK_FLAGS = (
    *("-Og", "-g1", "-gdwarf-4", "-fsanitize=thread,alignment,shift-exponent,float-cast-overflow"),
    "--param=tsan-instrument-func-entry-exit=0",
)


def _run(*command, text=None):
    try:
        result = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    except FileNotFoundError as error:
        raise EmulatorError(f"the emulator needs {command[0]}") from error
    if result.returncode:
        raise EmulatorError(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout


@functools.cache
def _toolchain_hash():
    files = [*sorted(NATIVE.iterdir()), Path(__file__), Path(translation.__file__)]
    version = _run("g++", "-dumpfullversion") + os.uname().machine
    return hashlib.sha256(b"".join(map(Path.read_bytes, files)) + version.encode()).hexdigest()


def _cached(key, build):
    """The path of the library that `build(path)` writes, built by at most one process."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpuboost-emulator"
    digest = hashlib.sha256(repr((_toolchain_hash(), key)).encode()).hexdigest()
    library = folder / f"{digest[:32]}.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                unfinished = library.with_suffix(".part")
                build(unfinished)
                unfinished.replace(library)
    return library


@functools.cache
def _runtime(flags):
    def build(output):
        sources = "".join(f'#include "{path}"\n' for path in sorted(NATIVE.glob("*.cpp")))
        _run("g++", *COMMON_FLAGS, *flags, "-xc++", "-", "-o", output, text=sources)

    return _cached(flags, build)


class Library:
    """One CUDA module, compiled and loaded."""

    def __init__(self, source, defines, check):
        runtime = _runtime(RUNTIME_FLAGS)

        def build(output):
            named = f'#line 1 "module.cu"\n{source}'
            expanded = _run(
                "g++", "-E", "-std=c++17", "-nostdinc", *defines, "-xc++", "-", text=named
            )
            _run(
                *("g++", *COMMON_FLAGS, *KERNEL_FLAGS, *(CHECK_FLAGS if check else PLAIN_FLAGS)),
                *("-include", NATIVE / "builtins.h", "-include", NATIVE / "entry.h"),
                *("-xc++", "-", "-xnone", runtime, "-lm", "-lc", "-lgcc", "-o", output),
                text=translation.translate(expanded),
            )

        self._path = _cached((source, defines, check, runtime), build)
        self._handle = ctypes.CDLL(str(self._path))
        self.run_launch = ctypes.CDLL(str(runtime)).run_launch

    def kernel(self, name):
        try:
            return KernelRecord.in_dll(self._handle, translation.RECORD_PREFIX + name)
        except ValueError:
            raise EmulatorError(f'the module has no extern "C" kernel named {name!r}') from None

    def name_lines(self, message):
        """Replace each "<pc N>" of a native report with its file and line."""
        return re.sub(r"<pc (\d+)>", lambda match: self._line_at(int(match[1])), message)

    def _line_at(self, pc):
        frames = _run("addr2line", "--inlines", "--basenames", "-e", self._path, hex(pc))
        places = [frame.split()[0] for frame in frames.splitlines()]
        return next((place for place in places if not place.startswith("builtins.h")), places[0])


load = functools.cache(Library)
