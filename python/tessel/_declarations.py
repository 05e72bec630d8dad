"""include/tessel/*.h for ctypes. scripts/declarations.py writes this file; do not edit it."""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Protocol

TSL_MAX_RANK = 16
TSL_WORKSPACE_ALIGNMENT = 256


class tsl_type(IntEnum):
    TSL_F64 = 0
    TSL_F32 = 1
    TSL_F16 = 2
    TSL_BF16 = 3
    TSL_F8E4M3 = 4
    TSL_F8E5M2 = 5
    TSL_I64 = 6
    TSL_I32 = 7
    TSL_I16 = 8
    TSL_I8 = 9
    TSL_U8 = 10
    TSL_I4 = 11
    TSL_U4 = 12
    TSL_BOOL = 13
    TSL_U16 = 14
    TSL_U32 = 15
    TSL_F4E2M1 = 16
    TSL_F8E8M0 = 17
    TSL_UNKNOWN_TYPE = 255


class tsl_tensor(ctypes.Structure):
    data: Any
    type: int
    rank: int
    shape: Any
    strides: Any
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


class tsl_shape(ctypes.Structure):
    rank: int
    extents: Any
    _fields_ = (
        ("rank", ctypes.c_int32),
        ("extents", ctypes.c_int64 * 16),
    )


class tsl_status(IntEnum):
    TSL_OK = 0
    TSL_ERROR_ARGUMENT = 1
    TSL_ERROR_WORKSPACE = 2
    TSL_ERROR_MODULE = 3
    TSL_ERROR_NO_DEVICE = 4
    TSL_ERROR_UNSUPPORTED = 5
    TSL_ERROR_DRIVER = 6
    TSL_ERROR_MEMORY = 7
    TSL_ERROR_FILE = 8
    TSL_ERROR_SOURCE = 9
    TSL_ERROR_INTERNAL = 10
    TSL_ERROR_INTERRUPTED = 11


class tsl_error(ctypes.Structure):
    status: int
    message: bytes
    _fields_ = (
        ("status", ctypes.c_int),
        ("message", ctypes.c_char * 1020),
    )


class tsl_role(IntEnum):
    TSL_INPUT = 0
    TSL_SCALAR = 1
    TSL_OUTPUT = 2
    TSL_UPDATED = 3


class tsl_parameter(ctypes.Structure):
    name: Any
    role: int
    type: int
    rank: int
    axes: Any
    has_default: bool
    default_real: float
    default_integer: int
    leading_axes: int
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("role", ctypes.c_int),
        ("type", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("axes", ctypes.POINTER(ctypes.c_char_p)),
        ("has_default", ctypes.c_bool),
        ("default_real", ctypes.c_double),
        ("default_integer", ctypes.c_int64),
        ("leading_axes", ctypes.c_int32),
    )


class tsl_size(ctypes.Structure):
    name: Any
    parameter: int
    axis: int
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("parameter", ctypes.c_int32),
        ("axis", ctypes.c_int32),
    )


class tsl_argument_kind(IntEnum):
    TSL_ARGUMENT_NONE = 0
    TSL_ARGUMENT_TENSOR = 1
    TSL_ARGUMENT_REAL = 2
    TSL_ARGUMENT_INTEGER = 3


class tsl_argument_1(ctypes.Union):
    tensor: tsl_tensor
    real: float
    integer: int
    _fields_ = (
        ("tensor", tsl_tensor),
        ("real", ctypes.c_double),
        ("integer", ctypes.c_int64),
    )


class tsl_argument(ctypes.Structure):
    kind: int
    _anonymous_ = ("_1",)
    _fields_ = (
        ("kind", ctypes.c_int),
        ("_1", tsl_argument_1),
    )


class tsl_item(ctypes.Structure):
    module: Any
    arguments: Any
    count: int
    _fields_ = (
        ("module", ctypes.c_void_p),
        ("arguments", ctypes.POINTER(tsl_argument)),
        ("count", ctypes.c_int),
    )


class tsl_device_info(ctypes.Structure):
    name: Any
    arch: Any
    simulated: bool
    major: int
    minor: int
    processors: int
    shared_bytes: int
    cache_bytes: int
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("arch", ctypes.c_char_p),
        ("simulated", ctypes.c_bool),
        ("major", ctypes.c_int32),
        ("minor", ctypes.c_int32),
        ("processors", ctypes.c_int32),
        ("shared_bytes", ctypes.c_int32),
        ("cache_bytes", ctypes.c_int32),
    )


tsl_work = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(tsl_error))


class tsl_cache_info(ctypes.Structure):
    folder: bytes
    entries: int
    bytes: int
    limit_bytes: int
    _fields_ = (
        ("folder", ctypes.c_char * 4096),
        ("entries", ctypes.c_uint64),
        ("bytes", ctypes.c_uint64),
        ("limit_bytes", ctypes.c_uint64),
    )


class tsl_import(ctypes.Structure):
    importer: Any
    name: Any
    path: Any
    text: Any
    length: int
    _fields_ = (
        ("importer", ctypes.c_char_p),
        ("name", ctypes.c_char_p),
        ("path", ctypes.c_char_p),
        ("text", ctypes.c_char_p),
        ("length", ctypes.c_size_t),
    )


class tsl_layout(ctypes.Structure):
    inner_axis: int
    alignment: int
    _fields_ = (
        ("inner_axis", ctypes.c_int32),
        ("alignment", ctypes.c_int32),
    )


tsl_diagnostics_handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
tsl_pass_handler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_double, ctypes.c_char_p)


class tsl_declared_setting(ctypes.Structure):
    name: Any
    is_type: bool
    fallback: Any
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("is_type", ctypes.c_bool),
        ("fallback", ctypes.c_char_p),
    )


class tsl_declared_parameter(ctypes.Structure):
    name: Any
    role: int
    type: Any
    type_is_setting: bool
    rank: int
    axes: Any
    fallback: Any
    has_leading_axes: bool
    result: int
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("role", ctypes.c_int),
        ("type", ctypes.c_char_p),
        ("type_is_setting", ctypes.c_bool),
        ("rank", ctypes.c_int32),
        ("axes", ctypes.POINTER(ctypes.c_char_p)),
        ("fallback", ctypes.c_char_p),
        ("has_leading_axes", ctypes.c_bool),
        ("result", ctypes.c_int32),
    )


class tsl_fixed_choice(ctypes.Structure):
    name: Any
    value: Any
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("value", ctypes.c_char_p),
    )


class tsl_entry(ctypes.Structure):
    name: Any
    op: Any
    is_export: bool
    is_imported: bool
    in_library: bool
    setting_count: int
    parameter_count: int
    size_count: int
    choice_count: int
    settings: Any
    parameters: Any
    sizes: Any
    choices: Any
    precision: Any
    leading_size: Any
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("op", ctypes.c_char_p),
        ("is_export", ctypes.c_bool),
        ("is_imported", ctypes.c_bool),
        ("in_library", ctypes.c_bool),
        ("setting_count", ctypes.c_int32),
        ("parameter_count", ctypes.c_int32),
        ("size_count", ctypes.c_int32),
        ("choice_count", ctypes.c_int32),
        ("settings", ctypes.POINTER(ctypes.POINTER(tsl_declared_setting))),
        ("parameters", ctypes.POINTER(ctypes.POINTER(tsl_declared_parameter))),
        ("sizes", ctypes.POINTER(ctypes.c_char_p)),
        ("choices", ctypes.POINTER(ctypes.POINTER(tsl_fixed_choice))),
        ("precision", ctypes.c_char_p),
        ("leading_size", ctypes.c_char_p),
    )


class tsl_candidate(ctypes.Structure):
    schedule: Any
    predicted_microseconds: float
    _fields_ = (
        ("schedule", ctypes.c_char_p),
        ("predicted_microseconds", ctypes.c_double),
    )


# The result, then the parameters.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "tsl_type_name": (ctypes.c_char_p, ctypes.c_int),
    "tsl_type_bits": (ctypes.c_int, ctypes.c_int),
    "tsl_type_dtype": (ctypes.c_char_p, ctypes.c_int),
    "tsl_type_dlpack_code": (ctypes.c_int, ctypes.c_int),
    "tsl_module_load": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_size_t,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_module_load_file": (
        ctypes.c_int,
        ctypes.c_char_p,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_module_save_file": (ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.POINTER(tsl_error)),
    "tsl_module_bytes": (ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_size_t)),
    "tsl_module_free": (None, ctypes.c_void_p),
    "tsl_module_name": (ctypes.c_char_p, ctypes.c_void_p),
    "tsl_module_parameter_count": (ctypes.c_int, ctypes.c_void_p),
    "tsl_module_parameter": (ctypes.POINTER(tsl_parameter), ctypes.c_void_p, ctypes.c_int),
    "tsl_module_size_count": (ctypes.c_int, ctypes.c_void_p),
    "tsl_module_size": (ctypes.POINTER(tsl_size), ctypes.c_void_p, ctypes.c_int),
    "tsl_module_parameter_shape": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_int,
        ctypes.POINTER(ctypes.c_int64),
        ctypes.POINTER(tsl_shape),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_module_uses_workspace": (ctypes.c_bool, ctypes.c_void_p),
    "tsl_module_leading_axes": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.POINTER(tsl_argument),
        ctypes.c_int,
        ctypes.POINTER(tsl_shape),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_module_output_shapes": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.POINTER(tsl_argument),
        ctypes.c_int,
        ctypes.POINTER(tsl_shape),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_module_workspace_size": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.POINTER(tsl_argument),
        ctypes.c_int,
        ctypes.POINTER(ctypes.c_size_t),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_module_launch": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.POINTER(tsl_argument),
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_size_t,
        ctypes.c_void_p,
        ctypes.POINTER(tsl_error),
    ),
    "tsl_list_workspace_size": (
        ctypes.c_int,
        ctypes.POINTER(tsl_item),
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.POINTER(ctypes.c_size_t),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_list_launch": (
        ctypes.c_int,
        ctypes.POINTER(tsl_item),
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_size_t,
        ctypes.c_void_p,
        ctypes.POINTER(tsl_error),
    ),
    "tsl_list_check": (ctypes.c_int, ctypes.POINTER(tsl_item), ctypes.c_int, ctypes.POINTER(tsl_error)),
    "tsl_module_preload": (ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(tsl_error)),
    "tsl_device_open_gpu": (
        ctypes.c_int,
        ctypes.c_int,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_device_open_gpu_in_context": (
        ctypes.c_int,
        ctypes.c_int,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_device_open_simulator": (
        ctypes.c_int,
        ctypes.c_char_p,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_device_close": (None, ctypes.c_void_p),
    "tsl_device_get_info": (ctypes.POINTER(tsl_device_info), ctypes.c_void_p),
    "tsl_device_allocate": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_size_t,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_device_free": (ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(tsl_error)),
    "tsl_device_write": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_size_t,
        ctypes.POINTER(tsl_error),
    ),
    "tsl_device_read": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_size_t,
        ctypes.POINTER(tsl_error),
    ),
    "tsl_device_fill": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_uint8,
        ctypes.c_size_t,
        ctypes.c_void_p,
        ctypes.POINTER(tsl_error),
    ),
    "tsl_device_synchronize": (ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(tsl_error)),
    "tsl_device_time": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        tsl_work,
        ctypes.c_void_p,
        ctypes.POINTER(ctypes.c_double),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_cache_inspect": (ctypes.c_int, ctypes.POINTER(tsl_cache_info), ctypes.POINTER(tsl_error)),
    "tsl_cache_clear": (ctypes.c_int, ctypes.POINTER(tsl_error)),
    "tsl_version": (ctypes.c_char_p,),
    "tsl_options_create": (ctypes.c_void_p,),
    "tsl_options_free": (None, ctypes.c_void_p),
    "tsl_options_add_include": (None, ctypes.c_void_p, ctypes.c_char_p),
    "tsl_options_add_import": (None, ctypes.c_void_p, ctypes.POINTER(tsl_import)),
    "tsl_options_set_op": (None, ctypes.c_void_p, ctypes.c_char_p),
    "tsl_options_define": (None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p),
    "tsl_options_set_leading_axes": (None, ctypes.c_void_p, ctypes.c_int),
    "tsl_options_set_precision": (None, ctypes.c_void_p, ctypes.c_char_p),
    "tsl_options_set_lists": (None, ctypes.c_void_p, ctypes.c_int),
    "tsl_options_set_deterministic": (None, ctypes.c_void_p, ctypes.c_bool),
    "tsl_options_add_arch": (None, ctypes.c_void_p, ctypes.c_char_p),
    "tsl_options_set_card": (None, ctypes.c_void_p, ctypes.c_char_p),
    "tsl_card_of": (ctypes.c_char_p, ctypes.POINTER(tsl_device_info)),
    "tsl_options_add_typical": (None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64),
    "tsl_tensor_layout": (tsl_layout, ctypes.POINTER(tsl_tensor)),
    "tsl_options_set_layout": (None, ctypes.c_void_p, ctypes.c_char_p, tsl_layout),
    "tsl_options_set_schedule": (None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p),
    "tsl_options_disable": (None, ctypes.c_void_p, ctypes.c_char_p),
    "tsl_options_set_cache": (None, ctypes.c_void_p, ctypes.c_bool),
    "tsl_options_interrupt": (None, ctypes.c_void_p),
    "tsl_options_on_diagnostics": (
        None,
        ctypes.c_void_p,
        tsl_diagnostics_handler,
        ctypes.c_void_p,
        ctypes.c_bool,
    ),
    "tsl_options_on_pass": (None, ctypes.c_void_p, tsl_pass_handler, ctypes.c_void_p, ctypes.c_bool),
    "tsl_source_load_file": (
        ctypes.c_int,
        ctypes.c_char_p,
        ctypes.c_void_p,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_source_load_text": (
        ctypes.c_int,
        ctypes.c_char_p,
        ctypes.c_char_p,
        ctypes.c_size_t,
        ctypes.c_void_p,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_source_free": (None, ctypes.c_void_p),
    "tsl_source_check": (ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(tsl_error)),
    "tsl_source_file": (ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int),
    "tsl_source_import": (ctypes.POINTER(tsl_import), ctypes.c_void_p, ctypes.c_int),
    "tsl_source_entry": (ctypes.POINTER(tsl_entry), ctypes.c_void_p, ctypes.c_int),
    "tsl_compile": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_compile_signature": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_find_inputs_read": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.POINTER(ctypes.c_bool),
        ctypes.c_int,
        ctypes.POINTER(tsl_error),
    ),
    "tsl_evaluate": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.POINTER(tsl_argument),
        ctypes.c_int,
        ctypes.POINTER(tsl_error),
    ),
    "tsl_text_free": (None, ctypes.c_void_p),
    "tsl_emit": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_char_p,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_explain": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_char_p,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_run_passes": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.POINTER(ctypes.c_char_p),
        ctypes.c_int,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_arch_name": (ctypes.c_char_p, ctypes.c_int),
    "tsl_card_name": (ctypes.c_char_p, ctypes.c_int),
    "tsl_pass_name": (ctypes.c_char_p, ctypes.c_int),
    "tsl_switch_name": (ctypes.c_char_p, ctypes.c_int),
    "tsl_rank_schedules": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_int,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_ranking_candidate": (ctypes.POINTER(tsl_candidate), ctypes.c_void_p, ctypes.c_int),
    "tsl_ranking_free": (None, ctypes.c_void_p),
    "tsl_module_assemble": (
        ctypes.c_int,
        ctypes.c_void_p,
        ctypes.c_char_p,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
    "tsl_library_generate": (
        ctypes.c_int,
        ctypes.c_char_p,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.c_int,
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(ctypes.c_void_p),
        ctypes.POINTER(tsl_error),
    ),
}
if TYPE_CHECKING:

    class Library(Protocol):
        def tsl_type_name(self, type_: int, /) -> Any: ...
        def tsl_type_bits(self, type_: int, /) -> int: ...
        def tsl_type_dtype(self, type_: int, /) -> Any: ...
        def tsl_type_dlpack_code(self, type_: int, /) -> int: ...
        def tsl_module_load(self, bytes_: Any, size_: int, module_: Any, error_: Any, /) -> int: ...
        def tsl_module_load_file(self, path_: Any, module_: Any, error_: Any, /) -> int: ...
        def tsl_module_save_file(self, module_: Any, path_: Any, error_: Any, /) -> int: ...
        def tsl_module_bytes(self, module_: Any, size_: Any, /) -> Any: ...
        def tsl_module_free(self, module_: Any, /) -> None: ...
        def tsl_module_name(self, module_: Any, /) -> Any: ...
        def tsl_module_parameter_count(self, module_: Any, /) -> int: ...
        def tsl_module_parameter(self, module_: Any, index_: int, /) -> Any: ...
        def tsl_module_size_count(self, module_: Any, /) -> int: ...
        def tsl_module_size(self, module_: Any, index_: int, /) -> Any: ...
        def tsl_module_parameter_shape(
            self, module_: Any, index_: int, sizes_: Any, shape_: Any, error_: Any, /
        ) -> int: ...
        def tsl_module_uses_workspace(self, module_: Any, /) -> bool: ...
        def tsl_module_leading_axes(
            self, module_: Any, arguments_: Any, count_: int, walked_: Any, error_: Any, /
        ) -> int: ...
        def tsl_module_output_shapes(
            self, module_: Any, arguments_: Any, count_: int, shapes_: Any, error_: Any, /
        ) -> int: ...
        def tsl_module_workspace_size(
            self, module_: Any, device_: Any, arguments_: Any, count_: int, bytes_: Any, error_: Any, /
        ) -> int: ...
        def tsl_module_launch(
            self,
            module_: Any,
            device_: Any,
            arguments_: Any,
            count_: int,
            workspace_: Any,
            workspace_bytes_: int,
            stream_: Any,
            error_: Any,
            /,
        ) -> int: ...
        def tsl_list_workspace_size(
            self, items_: Any, count_: int, device_: Any, bytes_: Any, error_: Any, /
        ) -> int: ...
        def tsl_list_launch(
            self,
            items_: Any,
            count_: int,
            device_: Any,
            workspace_: Any,
            workspace_bytes_: int,
            stream_: Any,
            error_: Any,
            /,
        ) -> int: ...
        def tsl_list_check(self, items_: Any, count_: int, error_: Any, /) -> int: ...
        def tsl_module_preload(self, module_: Any, device_: Any, error_: Any, /) -> int: ...
        def tsl_device_open_gpu(self, ordinal_: int, device_: Any, error_: Any, /) -> int: ...
        def tsl_device_open_gpu_in_context(self, ordinal_: int, device_: Any, error_: Any, /) -> int: ...
        def tsl_device_open_simulator(self, arch_: Any, device_: Any, error_: Any, /) -> int: ...
        def tsl_device_close(self, device_: Any, /) -> None: ...
        def tsl_device_get_info(self, device_: Any, /) -> Any: ...
        def tsl_device_allocate(self, device_: Any, bytes_: int, memory_: Any, error_: Any, /) -> int: ...
        def tsl_device_free(self, device_: Any, memory_: Any, error_: Any, /) -> int: ...
        def tsl_device_write(
            self, device_: Any, to_: Any, from_: Any, bytes_: int, error_: Any, /
        ) -> int: ...
        def tsl_device_read(self, device_: Any, to_: Any, from_: Any, bytes_: int, error_: Any, /) -> int: ...
        def tsl_device_fill(
            self, device_: Any, memory_: Any, value_: int, bytes_: int, stream_: Any, error_: Any, /
        ) -> int: ...
        def tsl_device_synchronize(self, device_: Any, error_: Any, /) -> int: ...
        def tsl_device_time(
            self, device_: Any, stream_: Any, work_: Any, state_: Any, microseconds_: Any, error_: Any, /
        ) -> int: ...
        def tsl_cache_inspect(self, info_: Any, error_: Any, /) -> int: ...
        def tsl_cache_clear(self, error_: Any, /) -> int: ...
        def tsl_version(self, /) -> Any: ...
        def tsl_options_create(self, /) -> Any: ...
        def tsl_options_free(self, options_: Any, /) -> None: ...
        def tsl_options_add_include(self, options_: Any, folder_: Any, /) -> None: ...
        def tsl_options_add_import(self, options_: Any, settled_: Any, /) -> None: ...
        def tsl_options_set_op(self, options_: Any, name_: Any, /) -> None: ...
        def tsl_options_define(self, options_: Any, name_: Any, value_: Any, /) -> None: ...
        def tsl_options_set_leading_axes(self, options_: Any, count_: int, /) -> None: ...
        def tsl_options_set_precision(self, options_: Any, precision_: Any, /) -> None: ...
        def tsl_options_set_lists(self, options_: Any, items_: int, /) -> None: ...
        def tsl_options_set_deterministic(self, options_: Any, deterministic_: bool, /) -> None: ...
        def tsl_options_add_arch(self, options_: Any, arch_: Any, /) -> None: ...
        def tsl_options_set_card(self, options_: Any, card_: Any, /) -> None: ...
        def tsl_card_of(self, device_: Any, /) -> Any: ...
        def tsl_options_add_typical(self, options_: Any, size_: Any, value_: int, /) -> None: ...
        def tsl_tensor_layout(self, tensor_: Any, /) -> tsl_layout: ...
        def tsl_options_set_layout(self, options_: Any, parameter_: Any, layout_: tsl_layout, /) -> None: ...
        def tsl_options_set_schedule(self, options_: Any, path_: Any, text_: Any, /) -> None: ...
        def tsl_options_disable(self, options_: Any, name_: Any, /) -> None: ...
        def tsl_options_set_cache(self, options_: Any, enabled_: bool, /) -> None: ...
        def tsl_options_interrupt(self, options_: Any, /) -> None: ...
        def tsl_options_on_diagnostics(
            self, options_: Any, handler_: Any, state_: Any, colour_: bool, /
        ) -> None: ...
        def tsl_options_on_pass(
            self, options_: Any, handler_: Any, state_: Any, with_ir_: bool, /
        ) -> None: ...
        def tsl_source_load_file(self, path_: Any, options_: Any, source_: Any, error_: Any, /) -> int: ...
        def tsl_source_load_text(
            self, path_: Any, text_: Any, length_: int, options_: Any, source_: Any, error_: Any, /
        ) -> int: ...
        def tsl_source_free(self, source_: Any, /) -> None: ...
        def tsl_source_check(self, source_: Any, options_: Any, error_: Any, /) -> int: ...
        def tsl_source_file(self, source_: Any, index_: int, /) -> Any: ...
        def tsl_source_import(self, source_: Any, index_: int, /) -> Any: ...
        def tsl_source_entry(self, source_: Any, index_: int, /) -> Any: ...
        def tsl_compile(self, source_: Any, options_: Any, module_: Any, error_: Any, /) -> int: ...
        def tsl_compile_signature(self, source_: Any, options_: Any, module_: Any, error_: Any, /) -> int: ...
        def tsl_find_inputs_read(
            self, source_: Any, options_: Any, is_read_: Any, count_: int, error_: Any, /
        ) -> int: ...
        def tsl_evaluate(
            self, source_: Any, options_: Any, arguments_: Any, count_: int, error_: Any, /
        ) -> int: ...
        def tsl_text_free(self, text_: Any, /) -> None: ...
        def tsl_emit(self, source_: Any, options_: Any, form_: Any, text_: Any, error_: Any, /) -> int: ...
        def tsl_explain(
            self, source_: Any, options_: Any, format_: Any, text_: Any, error_: Any, /
        ) -> int: ...
        def tsl_run_passes(
            self, source_: Any, options_: Any, passes_: Any, count_: int, text_: Any, error_: Any, /
        ) -> int: ...
        def tsl_arch_name(self, index_: int, /) -> Any: ...
        def tsl_card_name(self, index_: int, /) -> Any: ...
        def tsl_pass_name(self, index_: int, /) -> Any: ...
        def tsl_switch_name(self, index_: int, /) -> Any: ...
        def tsl_rank_schedules(
            self, source_: Any, options_: Any, limit_: int, ranking_: Any, error_: Any, /
        ) -> int: ...
        def tsl_ranking_candidate(self, ranking_: Any, index_: int, /) -> Any: ...
        def tsl_ranking_free(self, ranking_: Any, /) -> None: ...
        def tsl_module_assemble(self, module_: Any, ptxas_: Any, assembled_: Any, error_: Any, /) -> int: ...
        def tsl_library_generate(
            self, name_: Any, modules_: Any, count_: int, header_: Any, source_: Any, error_: Any, /
        ) -> int: ...
