"""The C headers' structs, with their fields' names. A test compares the layouts with the C's."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
)
from enum import IntEnum

MAX_RANK = 8
MAX_LAYERS = 256
CPU = 0  # a device; GPU n is n + 1
DTYPES = ("float32", "float64", "bfloat16", "float16", "int32", "int64", "bool")
PRECISIONS = ("f32", "bf16")


class OptionKind(IntEnum):
    FLAG, TEXT, CHOICE, PATHS, COUNT, NUMBER, NAMES = range(7)


class CodesForm(IntEnum):
    FIXED, VARYING, DENSE = range(3)


class Shape(Structure):
    _fields_ = (("rank", c_int32), ("dims", c_int64 * MAX_RANK))


class LmFacts(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("folder", c_char_p),
        ("device", c_int),
        ("blocks", c_int),
        ("width", c_int64),
        ("vocabulary", c_int64),
        ("positions", c_int64),
        ("block_weights", c_int64),
    )


class Tensor(Structure):
    """Also saet_codes, which is only such a handle."""

    _fields_ = (("slot", c_uint32), ("context", c_uint32), ("generation", c_uint64))


class RunOption(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("kind", c_int),
        ("operand", c_char_p),
        ("help", c_char_p),
        ("group", c_char_p),
        ("unless_given", c_char_p),
        ("positional", c_bool),
        ("sweeps", c_bool),
    )


class RunResult(Structure):
    _fields_ = (
        ("began", c_bool),
        ("stopped_by", c_int),
        ("model_count", c_int),
        ("models", c_void_p),
        ("held_out", c_bool),
        ("json", c_char_p),
        ("text", c_char_p),
    )


class RunPhase(Structure):
    _fields_ = (("doing", c_char_p), ("rows", c_int64), ("must_finish", c_bool))


class Metrics(Structure):
    _fields_ = (
        ("step", c_int64),
        ("tokens", c_int64),
        ("loss", c_double),
        ("fvu", c_double),
        ("l0", c_double),
        ("dead_fraction", c_double),
        ("lr", c_double),
        ("tokens_per_second", c_double),
    )


class RunProgress(Structure):
    _fields_ = (
        ("step", c_int64),
        ("steps", c_int64),
        ("metrics", Metrics),
        ("seconds", c_double),
        ("seconds_left", c_double),
        ("rows_per_second", c_double),
        ("is_last", c_bool),
    )


OnLine = CFUNCTYPE(None, c_void_p, c_char_p)
OnMetrics = CFUNCTYPE(None, c_void_p, c_char_p, c_char_p)
OnPhase = CFUNCTYPE(None, c_void_p, POINTER(RunPhase))
OnProgress = CFUNCTYPE(None, c_void_p, POINTER(RunProgress))
NextRows = CFUNCTYPE(
    c_bool, c_void_p, c_void_p, c_int64, c_int64, POINTER(c_char_p), POINTER(Tensor), c_int
)


class MemorySource(Structure):
    _fields_ = (
        ("next", NextRows),
        ("user", c_void_p),
        ("is_whole", c_bool),
        ("sae_lens", c_char_p),
        ("vocabulary", c_char_p),
        ("keys", POINTER(c_char_p)),
        ("usual_reuse", c_int64),
    )


class RunCallbacks(Structure):
    _fields_ = (
        ("user", c_void_p),
        ("message", OnLine),
        ("warning", OnLine),
        ("phase", OnPhase),
        ("rows_done", c_void_p),
        ("progress", OnProgress),
        ("figures", c_void_p),
        ("leave_ranks", c_void_p),
        ("stop", POINTER(c_int)),
        ("stop_within_step", POINTER(c_int)),
        ("demo", c_void_p),
        ("rows", POINTER(MemorySource)),
        ("metrics", OnMetrics),
    )
