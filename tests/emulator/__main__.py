"""Run a script or a module with `import cupy` giving the emulator's stand-in."""

import argparse
import runpy
import sys
from pathlib import Path

from . import emulate
from .machine import PROFILES

_OPTIONS_WITH_VALUES = ("--profile", "--seed", "--devices")


def _parser():
    parser = argparse.ArgumentParser(
        prog="python -m tests.emulator",
        usage="%(prog)s [options] (script.py | -m module) [ARGS ...]",
        description=__doc__,
        allow_abbrev=False,
    )
    parser.add_argument("--profile", choices=sorted(PROFILES), default="t4")
    parser.add_argument("--check", action="store_true", help="check every access (slower)")
    parser.add_argument("--seed", type=int, default=0, help="decides the order of threads")
    parser.add_argument("--devices", type=int, default=1, help="number of cards")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    return parser


def _split(arguments):
    """Our own options, and the command. Given both, argparse would drop a "--" of the script's."""
    position = 0
    while position < len(arguments) and arguments[position].startswith("-"):
        position += 2 if arguments[position] in _OPTIONS_WITH_VALUES else 1
    return arguments[:position], arguments[position:]


def main():
    own_arguments, command = _split(sys.argv[1:])
    parser = _parser()
    options = parser.parse_args(own_arguments)
    if not command:
        parser.error("name a script or a module")
    sys.argv = command
    with emulate(options.profile, options.check, options.seed, options.devices):
        try:
            if options.is_module:
                runpy.run_module(command[0], run_name="__main__", alter_sys=True)
            else:
                sys.path.insert(0, str(Path(command[0]).resolve().parent))
                runpy.run_path(command[0], run_name="__main__")
        except SystemExit as request:
            # Leaving the block normally runs the pending work, which may yet fault.
            return request.code
    return None


if __name__ == "__main__":
    sys.exit(main())
