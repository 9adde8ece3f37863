"""Assembles the source of a kernel file, and reads its kernels' signatures."""

import re
from enum import EnumMeta
from functools import cache
from pathlib import Path

import numpy as np

from gpuboost import layout

# Fused multiply-adds round once where NumPy rounds twice.
COMPILER_OPTIONS = ("--std=c++17", "--fmad=false")

_PACKAGE = Path(__file__).parents[2]
# A wheel has the kernels inside the package, and a checkout beside it.
KERNEL_FOLDER = next(
    (folder for folder in [_PACKAGE / "cuda_kernels"] if folder.is_dir()),
    _PACKAGE.parent / "cuda_kernels",
)

INT2 = np.dtype([("x", "i4"), ("y", "i4")])
DOUBLE2 = np.dtype([("x", "f8"), ("y", "f8")])
_RECORDS = {name: item for name, item in vars(layout).items() if isinstance(item, np.dtype)}
_SCALARS = {"u8": "u1", "short": "i2", "int": "i4", "u32": "u4", "i64": "i8", "u64": "u8"}
C_TYPES: dict[str, np.dtype] = {
    **{name: np.dtype(code) for name, code in _SCALARS.items()},
    "double": np.dtype("f8"),
    "int2": INT2,
    "double2": DOUBLE2,
    **_RECORDS,
}


Constants = tuple[tuple[str, int], ...]
"""Other values for some of `layout`'s constants."""


@cache
def assemble(file: str, constants: Constants = ()) -> str:
    """One self-contained text, because CuPy's disk cache does not look into included files."""
    text = _read(f"{file}.cu")

    def include(match: re.Match[str]) -> str:
        next_line = text.count("\n", 0, match.end()) + 2
        return f'#line 1 "{match[1]}"\n{_read(match[1])}#line {next_line} "{file}.cu"'

    body = re.sub(r'#include "(.+)"', include, text)
    # A file that does not use a constant keeps its text, and so is not compiled again.
    used = {name: value for name, value in constants if name in body}
    return f'{_prelude(used)}#line 1 "{file}.cu"\n{body}'


@cache
def signatures(file: str) -> dict[str, dict[str, str]]:
    """For each kernel of a file, its parameters' types by name, such as "int" or "Node*"."""
    kernels = re.findall(
        r"__global__ void __launch_bounds__\(.*\)\s+(\w+)\(([^)]*)\)", assemble(file)
    )
    return {kernel: dict(map(_parameter, listed.split(","))) for kernel, listed in kernels}


def _parameter(declaration: str) -> tuple[str, str]:
    c_type, name = (word for word in declaration.split() if word not in ("const", "__restrict__"))
    return name, c_type


def _read(name: str) -> str:
    return (KERNEL_FOLDER / name).read_text(encoding="utf-8")


def _prelude(constants: dict[str, int]) -> str:
    """`layout` in C++."""
    lines = [
        "typedef unsigned char u8;",
        "typedef unsigned int u32;",
        "typedef long long i64;",
        "typedef unsigned long long u64;",
    ]
    for name, item in vars(layout).items():
        if isinstance(item, EnumMeta):
            lines += [_constant(f"{name.upper()}_{m.name}", m.value) for m in item]  # type: ignore[var-annotated]
        elif name.isupper():
            lines.append(_constant(name, constants.get(name, item)))
    type_names = {dtype: name for name, dtype in C_TYPES.items()}
    for name, record in _RECORDS.items():
        members = " ".join(f"{type_names[record[field]]} {field};" for field in record.names or ())
        alignment = 16 if record.itemsize % 16 == 0 else 8  # 16 lets one load take several members
        lines.append(f"struct alignas({alignment}) {name} {{ {members} }};")
        lines.append(f'static_assert(sizeof({name}) == {record.itemsize}, "{name} has padding");')
    return "\n".join(lines) + "\n"


def _constant(name: str, value: float) -> str:
    if isinstance(value, float):
        return f"constexpr double {name} = {value!r};"
    if value >= 2**63:
        return f"constexpr u64 {name} = {value}ULL;"
    return f"constexpr {'int' if value < 2**31 else 'i64'} {name} = {value};"
