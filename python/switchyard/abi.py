"""The constants and structs of switchyard.h that the package uses, and no other module repeats.

`MOE_FP8` is SW_MOE_FP8, and `MoeRows` is sw_moe_rows. tests/python/test_abi.py compares every
public name here with the headers.
"""

import ctypes
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

ERR_ARGUMENT, ERR_TIMEOUT, ERR_INTERNAL = 1, 5, 8
I8, U8, I32, U32, I64, U64, F16, F32, F64, BF16, F8E4M3, F8E5M2, I16 = range(13)
SUM = 0
SETTING_SIZE, UNIQUE_ID_SIZE = 256, 128
CALL_CHECK_ONLY, CALL_STREAM = 2, 4
WINDOW_GPU, NO_SIGNAL = 1, 0xFFFFFFFF
RMSNORM_SHARDED, RMSNORM_ONE_PLUS_WEIGHT = 1, 2
QUANT_FP8, QUANT_FP8_POW2, QUANT_FP8_UE8M0, QUANT_MXFP8, QUANT_NVFP4 = range(5)
SCALES_ROWS, SCALES_COLUMNS, SCALES_SWIZZLED = range(3)
MOE_MAX_TOP_K, MOE_SCALE_GROUP = 32, 128
MOE_THROUGHPUT, MOE_LOW_LATENCY = 0, 1
MOE_PACKED, MOE_FIXED, MOE_BY_TOKEN = 0, 1, 2
MOE_GPU = MOE_WEIGH_ROWS = 1
MOE_IDS_32, MOE_SAME_ROUTE, MOE_FP8, MOE_ROUND_SCALES, MOE_UE8M0 = 1, 2, 4, 8, 16
MOE_UNWEIGHTED, MOE_SUMS_IDS_32 = 1, 2

_TYPES: dict[str, Any] = {
    **{"int": c_int, "uint32_t": c_uint32, "uint64_t": c_uint64, "size_t": c_size_t},
    **{"float": c_float, "char*": c_char_p, "int*": POINTER(c_int), "size_t*": POINTER(c_size_t)},
    **{"void*": c_void_p, "void*[2]": c_void_p * 2, "PyObject*": ctypes.py_object},
}


class _Sized(ctypes.Structure):
    """A struct that starts with its own size."""

    def __init__(self, **fields: object) -> None:
        ctypes.Structure.__init__(self, ctypes.sizeof(self), **fields)


def _fields(declarations: str) -> Any:
    """The fields after `size`, from C-like text: a type and its names, up to each semicolon."""
    runs = map(str.split, f"size_t size; {declarations}".split(";"))
    return [(name, _TYPES[kind]) for kind, *names in runs for name in names]


class CommOptions(_Sized):
    _fields_ = _fields("""uint64_t timeout_ms; char* algorithm; void* cancelled; PyObject* context;
        uint64_t max_sms flags; char* name; int* job_ranks; char* network""")


class CallOptions(_Sized):
    _fields_ = _fields("""void* request scalar; uint64_t flags;
        void* stream send_tiles recv_tiles predicted_ns""")


class WindowOptions(_Sized):
    _fields_ = _fields("void* memory; uint64_t signal_count flags; void* leader")


class RmsnormArgs(_Sized):
    _fields_ = _fields("""size_t tokens hidden; int type; float eps; uint64_t flags;
        void* x residual weight out residual_out;
        size_t x_stride residual_stride out_stride residual_out_stride;
        void* fp8_out; size_t fp8_stride; void* fp8_scale fp8_row_scales quant experts""")


class QuantArgs(_Sized):
    _fields_ = _fields("""int format layout; size_t group_count; void* codes; size_t code_stride;
        void* scales; size_t scale_stride; void* global_scale""")


class ExpertRows(_Sized):
    _fields_ = _fields("""void* rows; size_t row_count row_stride top_k; void* indices weights;
        int weight_type; float scale""")


class SplitOptions(_Sized):
    _fields_ = _fields("""size_t tile_tokens; size_t* column_tiles; size_t gemm_count wave_tiles;
        size_t* request_tokens; size_t request_count""")


class MoeConfig(_Sized):
    _fields_ = _fields("""size_t hidden top_k expert_count max_tokens; int type mode layout;
        uint32_t sm_count; size_t in_flight buffer_rows; uint64_t flags""")


class MoeTokens(_Sized):
    _fields_ = _fields("""size_t count; void* tokens; size_t stride; void* ids weights;
        size_t scale_count; void* scales; size_t scale_row_stride scale_column_stride;
        uint64_t flags""")


class MoeRows(_Sized):
    _fields_ = _fields("""size_t capacity alignment; void* rows scales;
        size_t scale_row_stride scale_column_stride scale_expert_stride;
        void* counts totals offsets origins weights ids outputs dots arrived context;
        uint64_t flags; void* ready""")


class MoeSums(_Sized):
    _fields_ = _fields("""void* rows sums; size_t stride; void* weights; void*[2] biases;
        size_t value_count; void* row_values token_values; uint64_t flags; void* ids""")


class MoeRouteInfo(_Sized):
    _fields_ = _fields("size_t token_count expert_count row_count; int* counts")
