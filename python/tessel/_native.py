"""libtessel's C API through ctypes, which releases the GIL for each call."""

import ctypes
import importlib.util
import os
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from ._declarations import PROTOTYPES, tsl_error, tsl_role, tsl_status, tsl_type
from ._errors import ArgumentError, CompileError, DeviceError, Error, InternalError, NoDeviceError

if TYPE_CHECKING:
    from ._declarations import Library

# Any other failure is an InternalError.
_EXCEPTIONS: dict[int, type[Error]] = {
    tsl_status.TSL_ERROR_ARGUMENT: ArgumentError,
    tsl_status.TSL_ERROR_NO_DEVICE: NoDeviceError,
    tsl_status.TSL_ERROR_UNSUPPORTED: DeviceError,
    tsl_status.TSL_ERROR_DRIVER: DeviceError,
    tsl_status.TSL_ERROR_MEMORY: DeviceError,
    tsl_status.TSL_ERROR_FILE: CompileError,
    tsl_status.TSL_ERROR_SOURCE: CompileError,
}


def _find_library() -> Path:
    if chosen := os.environ.get("TESSEL_LIBRARY"):
        return Path(chosen).absolute()
    package = Path(__file__).resolve().parent
    installed, built = package / "libtessel.so", package.parents[1] / "build" / "libtessel.so"
    return built if built.exists() and not installed.exists() else installed


def _load_library() -> "Library":
    try:
        library = ctypes.CDLL(str(LIBRARY_PATH))
    except OSError as error:
        raise ImportError(
            f"cannot load Tessel's library ({error}). Install the package, or build it and set TESSEL_LIBRARY."
        ) from None
    for name, (result, *parameters) in PROTOTYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return cast("Library", library)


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

INPUT, SCALAR = tsl_role.TSL_INPUT, tsl_role.TSL_SCALAR
OUTPUT, UPDATED = tsl_role.TSL_OUTPUT, tsl_role.TSL_UPDATED
TYPE_NAMES: dict[int, str] = {
    code: library.tsl_type_name(code).decode() for code in tsl_type if code != tsl_type.TSL_UNKNOWN_TYPE
}
TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}
BITS = {name: library.tsl_type_bits(code) for name, code in TYPE_CODES.items()}
FLOAT_TYPES = tuple(name for name in TYPE_CODES if name.startswith(("f", "bf")))
PACKED_TYPES = tuple(name for name, bits in BITS.items() if bits < 8)


def call(function: Any, *arguments: Any, diagnostics: list[bytes] | None = None) -> None:
    """Calls a function that returns a status, and raises what it reports."""
    failure = tsl_error()
    if status := function(*arguments, failure):
        message = b"".join(diagnostics or ()) or failure.message
        kind = _EXCEPTIONS.get(status, InternalError)
        raise kind(message.decode(errors="replace").rstrip().removeprefix("tslc: error: "))


def create(function: Any, *arguments: Any) -> int:
    """Calls a function whose last parameter receives a pointer, and returns that."""
    result = ctypes.c_void_p()
    call(function, *arguments, ctypes.byref(result))
    return result.value or 0


def version() -> str:
    return str(library.tsl_version().decode())
