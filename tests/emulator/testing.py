"""Shorthand for the emulator's own tests."""

from .stand_in import MODULES

cupy = MODULES["cupy"]
OPTIONS = ("--std=c++17", "--fmad=false")


def kernel(parameters, body, prelude="", bounds=""):
    """Compile a kernel named `tiny`, in which `t` is threadIdx.x. The body starts at tiny.cu:1."""
    source = (
        f'{prelude}\nextern "C" __global__ void {bounds} tiny({parameters}) {{\n'
        f'const int t = threadIdx.x;\n#line 1 "tiny.cu"\n{body}\n}}'
    )
    return cupy.RawModule(code=source, options=OPTIONS).get_function("tiny")


def run(body, threads=64, blocks=1, size=64, prelude="", shared_mem=0):
    """Run `body` on `int* x`, which starts as zeros, and return the array."""
    x = cupy.zeros(size, "int32")
    kernel("int* x", body, prelude)((blocks,), (threads,), (x,), shared_mem=shared_mem)
    return x.get()
