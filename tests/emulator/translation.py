"""Rewrites the two things in preprocessed CUDA that macros cannot: shared variables and kernels.

Every replacement keeps its line count, so that reports name the lines of the original.
"""

import re

RECORD_PREFIX = "emulator_kernel_"

_ALIGNMENT = r"(?:alignas|__align__)\s*\((?:[^()]|\([^()]*\))*\)"
_SHARED = re.compile(
    rf"(?:(?:\b(?:extern|static|volatile)\b|{_ALIGNMENT})\s*)*\b__shared__\b[^;]*;"
)
_BOUNDS = r"__launch_bounds__\s*\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)"
_KERNEL = re.compile(
    rf'extern\s*"C"\s*(?P<head>(?:(?:__global__|void|{_BOUNDS})\s*)+)'
    r"(?P<name>\w+)\s*\((?P<parameters>[^()]*)\)(?=\s*\{)"
)
_LINE_MARKER = re.compile(r"^# \d+ .*$", re.MULTILINE)


def translate(source):
    return _KERNEL.sub(_export_kernel, _SHARED.sub(_declare_shared, source))


def _one_line(text):
    return " ".join(_LINE_MARKER.sub("", text).split())


def _declare_shared(match):
    declaration = _one_line(re.sub(r"\b(__shared__|static|extern)\b", "", match[0]))
    type_name, name = re.match(
        r"\s*(.*?)(\w+)\s*(?:\[.*)?;", re.sub(_ALIGNMENT, "", declaration)
    ).groups()
    if re.search(r"\bextern\b", match[0]):
        code = f"static {type_name}* const {name} = ({type_name}*)emulator::dynamic_shared;"
    else:
        # The margins catch overruns. The odd one leaves the variable no more aligned than it
        # asked to be, which is all that CUDA promises.
        code = (
            f"static struct alignas(128) {{ char _before[257]; {declaration} char _after[256]; }}"
            f" _shared_{name}; static auto& {name} = _shared_{name}.{name};"
            f' emulator::declare_shared((void*)&{name}, sizeof {name}, "{name}");'
        )
    return code + "\n" * match[0].count("\n")


def _export_kernel(match):
    name, parameters = match["name"], _one_line(match["parameters"])
    bounds = re.search(_BOUNDS, match["head"])
    record_arguments = f'"{parameters}"' + (f", {_one_line(bounds[1])}" if bounds else "")
    definition = re.sub(_BOUNDS, lambda found: "\n" * found[0].count("\n"), match[0])
    return (
        f'extern "C" void {name}({parameters}); extern "C" __attribute__((visibility("default")))'
        f" const emulator::Kernel {RECORD_PREFIX}{name} ="
        f" emulator::Entry<{name}>::record({record_arguments}); {definition}"
    )
