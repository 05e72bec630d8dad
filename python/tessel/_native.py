"""libtessel's C API through ctypes, which releases the GIL for each call."""

import ctypes
import importlib.util
import os
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import ModuleType
from typing import Any

from ._errors import ArgumentError, CompileError, DeviceError, Error, InternalError, NoDeviceError

# In the order of tsl_type.
TYPES = ("f64", "f32", "f16", "bf16", "f8e4m3", "f8e5m2", "i64", "i32", "i16", "i8", "u8", "i4", "u4", "bool")
FLOAT_TYPES = TYPES[:6]
PACKED_TYPES = ("i4", "u4")
INPUT, SCALAR, OUTPUT = range(3)
NONE, TENSOR, REAL, INTEGER = range(4)
MAX_RANK = 16


class Failure(ctypes.Structure):
    _fields_ = (("status", c_int), ("message", ctypes.c_char * 1020))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("type", c_int),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


class Value(ctypes.Union):
    _fields_ = (("tensor", Tensor), ("real", c_double), ("integer", c_int64))


class Argument(ctypes.Structure):
    _fields_ = (("kind", c_int), ("value", Value))


class Shape(ctypes.Structure):
    _fields_ = (("rank", c_int32), ("extents", c_int64 * MAX_RANK))


class Layout(ctypes.Structure):
    _fields_ = (("inner_axis", c_int32), ("alignment", c_int32))


class Parameter(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("role", c_int),
        ("type", c_int),
        ("rank", c_int32),
        ("axes", POINTER(c_char_p)),
    )


class Size(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("parameter", c_int32), ("axis", c_int32))


class DeclaredSetting(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("is_type", c_bool), ("fallback", c_char_p))


class DeclaredParameter(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("role", c_int),
        ("type", c_char_p),
        ("type_is_setting", c_bool),
        ("rank", c_int32),
        ("axes", POINTER(c_char_p)),
        ("fallback", c_char_p),
    )


class Choice(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


class Entry(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("op", c_char_p),
        ("is_export", c_bool),
        ("is_imported", c_bool),
        ("in_library", c_bool),
        ("setting_count", c_int32),
        ("parameter_count", c_int32),
        ("size_count", c_int32),
        ("choice_count", c_int32),
        ("settings", POINTER(POINTER(DeclaredSetting))),
        ("parameters", POINTER(POINTER(DeclaredParameter))),
        ("sizes", POINTER(c_char_p)),
        ("choices", POINTER(POINTER(Choice))),
        ("precision", c_char_p),
    )


class Import(ctypes.Structure):
    _fields_ = (
        ("importer", c_char_p),
        ("name", c_char_p),
        ("path", c_char_p),
        ("text", c_void_p),
        ("length", c_size_t),
    )


class Candidate(ctypes.Structure):
    _fields_ = (("schedule", c_char_p), ("predicted_microseconds", c_double))


class DeviceInfo(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("arch", c_char_p))


DiagnosticsHandler = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)

# The result, then the parameters. A function that returns a status also takes a tsl_error, which `call` adds.
_STATUS = "status"
_HANDLE = c_void_p
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "options_create": (_HANDLE,),
    "options_free": (None, _HANDLE),
    "options_add_include": (None, _HANDLE, c_char_p),
    "options_add_import": (None, _HANDLE, POINTER(Import)),
    "options_interrupt": (None, _HANDLE),
    "options_set_op": (None, _HANDLE, c_char_p),
    "options_define": (None, _HANDLE, c_char_p, c_char_p),
    "options_set_precision": (None, _HANDLE, c_char_p),
    "options_set_deterministic": (None, _HANDLE, c_bool),
    "options_add_arch": (None, _HANDLE, c_char_p),
    "options_add_typical": (None, _HANDLE, c_char_p, c_int64),
    "options_set_layout": (None, _HANDLE, c_char_p, Layout),
    "options_set_schedule": (None, _HANDLE, c_char_p, c_char_p),
    "options_disable": (None, _HANDLE, c_char_p),
    "options_set_cache": (None, _HANDLE, c_bool),
    "options_on_diagnostics": (None, _HANDLE, DiagnosticsHandler, c_void_p, c_bool),
    "tensor_layout": (Layout, POINTER(Tensor)),
    "source_load_text": (_STATUS, c_char_p, c_char_p, c_size_t, _HANDLE, c_void_p),
    "source_free": (None, _HANDLE),
    "source_check": (_STATUS, _HANDLE, _HANDLE),
    "source_import": (POINTER(Import), _HANDLE, c_int),
    "source_entry": (POINTER(Entry), _HANDLE, c_int),
    "compile": (_STATUS, _HANDLE, _HANDLE, c_void_p),
    "compile_signature": (_STATUS, _HANDLE, _HANDLE, c_void_p),
    "find_inputs_read": (_STATUS, _HANDLE, _HANDLE, c_void_p, c_int),
    "evaluate": (_STATUS, _HANDLE, _HANDLE, c_void_p, c_int),
    "emit": (_STATUS, _HANDLE, _HANDLE, c_char_p, c_void_p),
    "explain": (_STATUS, _HANDLE, _HANDLE, c_char_p, c_void_p),
    "text_free": (None, c_void_p),
    "module_free": (None, _HANDLE),
    "module_parameter": (POINTER(Parameter), _HANDLE, c_int),
    "module_size": (POINTER(Size), _HANDLE, c_int),
    "module_uses_workspace": (c_bool, _HANDLE),
    "module_output_shapes": (_STATUS, _HANDLE, c_void_p, c_int, c_void_p),
    "module_workspace_size": (_STATUS, _HANDLE, _HANDLE, c_void_p, c_int, c_void_p),
    "rank_schedules": (_STATUS, _HANDLE, _HANDLE, c_int, c_void_p),
    "ranking_candidate": (POINTER(Candidate), _HANDLE, c_int),
    "ranking_free": (None, _HANDLE),
    "module_launch": (_STATUS, _HANDLE, _HANDLE, c_void_p, c_int, c_void_p, c_size_t, c_void_p),
    "device_open_gpu_in_context": (_STATUS, c_int, c_void_p),
    "device_open_simulator": (_STATUS, c_char_p, c_void_p),
    "device_get_info": (POINTER(DeviceInfo), _HANDLE),
    "device_allocate": (_STATUS, _HANDLE, c_size_t, c_void_p),
    "device_free": (_STATUS, _HANDLE, c_void_p),
    "device_write": (_STATUS, _HANDLE, c_void_p, c_void_p, c_size_t),
    "device_read": (_STATUS, _HANDLE, c_void_p, c_void_p, c_size_t),
    "device_synchronize": (_STATUS, _HANDLE),
}

# In the order of tsl_status, from the first failure.
_EXCEPTIONS: tuple[type[Error], ...] = (
    *(ArgumentError, InternalError, InternalError),
    *(NoDeviceError, DeviceError, DeviceError, DeviceError),
    *(CompileError, CompileError, InternalError),
)


def _find_library() -> Path:
    if chosen := os.environ.get("TESSEL_LIBRARY"):
        return Path(chosen).absolute()
    package = Path(__file__).resolve().parent
    installed, built = package / "libtessel.so", package.parents[1] / "build" / "libtessel.so"
    return built if built.exists() and not installed.exists() else installed


def _load_library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(LIBRARY_PATH))
    except OSError as error:
        raise ImportError(
            f"cannot load Tessel's library ({error}). Install the package, or build it and set TESSEL_LIBRARY."
        ) from None
    for name, (result, *parameters) in _PROTOTYPES.items():
        function = getattr(library, "tsl_" + name)
        function.restype = c_int if result is _STATUS else result
        function.argtypes = [*parameters, POINTER(Failure)] if result is _STATUS else parameters
    return library


def _load_launcher() -> ModuleType | None:
    """The extension that makes warm calls quick. It lies beside the library, and all works without it."""
    path = LIBRARY_PATH.with_name("_launch.abi3.so")
    specification = importlib.util.spec_from_file_location("tessel._launch", path)
    if not path.exists() or specification is None or specification.loader is None:
        return None
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


LIBRARY_PATH = _find_library()
library = _load_library()
launcher = _load_launcher()


def call(function: Any, *arguments: Any, diagnostics: list[bytes] | None = None) -> None:
    """Calls a function that returns a status, and raises what it reports."""
    failure = Failure()
    if status := function(*arguments, failure):
        message = b"".join(diagnostics or ()) or failure.message
        kind = _EXCEPTIONS[min(status, len(_EXCEPTIONS)) - 1]
        raise kind(message.decode(errors="replace").rstrip().removeprefix("tslc: error: "))


def create(function: Any, *arguments: Any) -> int:
    """Calls a function whose last parameter receives a pointer or a size, and returns that."""
    result = c_void_p()
    call(function, *arguments, ctypes.byref(result))
    return result.value or 0


def version() -> str:
    return str(library.tsl_version().decode())
