"""Tessel compiles operators written as mathematics into GPU kernels.

ops = tessel.compile("op double<T = f32>(X: T[N]) -> (Y: T[N]) { Y[i] = 2 * X[i] }")
y = ops.double(x)
"""

from ._einsum import einsum
from ._errors import ArgumentError, CompileError, DeviceError, Error, InternalError, PerformanceWarning
from ._native import version as _version
from ._op import Op
from ._ops import Ops, compile, load
from ._options import Options

__version__ = _version()
__all__ = [
    "ArgumentError",
    "CompileError",
    "DeviceError",
    "Error",
    "InternalError",
    "Op",
    "Ops",
    "Options",
    "PerformanceWarning",
    "compile",
    "einsum",
    "load",
]
