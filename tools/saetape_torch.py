"""A small ctypes binding that runs saetape's ops on PyTorch's tensors, with no copy.

It stands alone: copy it, and add a line to SIGNATURES for each further function that you need.

    with Context("build/libsaetape.so") as c:
        table = c.param(c.from_torch(weights))
        rows = c.gather(table, c.from_torch(ids))
        c.backward_from([rows], [c.from_torch(cotangent)])
        gradient = c.to_torch(c.grad(table))

On a GPU, call use_stream first. Then both sides queue on one stream, and neither has to wait.
"""

import ctypes
import os
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import Any, cast

import torch
import torch.utils.dlpack


class SaetapeError(RuntimeError):
    """The context's first error. Raising it clears it."""


class Activation(IntEnum):
    SILU = 0
    RELU = 1
    SIGMOID = 2
    GELU = 3
    GELU_ERF = 4


class Tensor(ctypes.Structure):
    """A saet_tensor. It is only a handle: the context owns the tensor."""

    _fields_ = (("slot", c_uint32), ("context", c_uint32), ("generation", c_uint64))


class _Pair(ctypes.Structure):
    """A saet_selection or a saet_score."""

    _fields_ = (("first", Tensor), ("second", Tensor))


_Tensors = ctypes.POINTER(Tensor)

# Each function's result, then its arguments after the context.
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ctx_free": (None,),
    "ok": (c_bool,),
    "wait": (c_int,),
    "error": (c_char_p,),
    "clear_error": (None,),
    "device_counter": (c_int64, c_int, c_int),
    "cuda_use_stream": (None, c_int, c_void_p),
    "from_dlpack": (Tensor, c_void_p),
    "to_dlpack": (c_void_p, Tensor),
    "free": (None, Tensor),
    "param": (Tensor, Tensor),
    "backward_from": (None, _Tensors, _Tensors, c_int),
    "grad": (Tensor, Tensor),
    "zero_grad": (None, Tensor),
    "tape_reset": (None,),
    "output_into": (None, _Tensors, c_int),
    "grad_into": (None, Tensor, Tensor),
    "clone": (Tensor, Tensor),
    "transpose": (Tensor, Tensor, c_int, c_int),
    "slice": (Tensor, Tensor, c_int, c_int64, c_int64),
    "gather": (Tensor, Tensor, Tensor),
    "index_add": (Tensor, Tensor, Tensor, Tensor),
    "activation_mul": (Tensor, Tensor, Tensor, c_int),
    "topk": (_Pair, Tensor, c_int64, c_int),
    "residual_em_score": (_Pair, Tensor, Tensor, c_bool),
}

# A capsule keeps the pointer to its name, so these must never be collected.
_UNUSED, _USED = b"dltensor", b"used_dltensor"
_capsule_new = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_capsule_rename = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)


def device_tag(device: torch.device) -> int:
    """The saet_device for a PyTorch device."""
    if device.type == "cpu":
        return 0
    return 1 + (torch.cuda.current_device() if device.index is None else device.index)


def _array(tensors: Sequence[Tensor]) -> "ctypes.Array[Tensor]":
    return (Tensor * len(tensors))(*tensors)


class Context:
    """A saet_ctx. Each method is the C function of that name, and raises on an error."""

    def __init__(self, library_path: str | os.PathLike[str]) -> None:
        self._library = ctypes.CDLL(os.fspath(library_path))
        self._functions = {name: self._library[f"saet_{name}"] for name in SIGNATURES}
        for name, (result, *arguments) in SIGNATURES.items():
            self._functions[name].restype = result
            self._functions[name].argtypes = (c_void_p, *arguments)
        self._library.saet_ctx_new.restype = c_void_p
        self._pointer = c_void_p(self._library.saet_ctx_new(None))
        self.call("ok")

    def __enter__(self) -> "Context":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._functions["ctx_free"](self._pointer)
        self._pointer = c_void_p()  # the library takes NULL as a failed context

    def call(self, name: str, *arguments: object) -> Any:
        """Calls saet_NAME. A GPU's fault is raised by a later call, or at the latest by wait."""
        result = self._functions[name](self._pointer, *arguments)
        if not self._functions["ok"](self._pointer):
            message = self._functions["error"](self._pointer).decode(errors="replace")
            self._functions["clear_error"](self._pointer)
            raise SaetapeError(message)
        return result

    def _tensor(self, name: str, *arguments: object) -> Tensor:
        return cast(Tensor, self.call(name, *arguments))

    def wait(self) -> None:
        self.call("wait")

    def use_stream(self, stream: torch.cuda.Stream) -> None:
        self.call("cuda_use_stream", device_tag(stream.device), stream.cuda_stream)

    def from_torch(self, tensor: torch.Tensor) -> Tensor:
        """A buffer over the tensor's memory, which stays alive until `free` or `close`."""
        capsule = torch.utils.dlpack.to_dlpack(tensor.detach())  # type: ignore[attr-defined]
        # Not through `call`: it may raise an earlier fault after the library took the deleter.
        result = self._functions["from_dlpack"](self._pointer, _capsule_pointer(capsule, _UNUSED))
        if result.generation:
            _capsule_rename(capsule, _USED)
        self.call("ok")
        return cast(Tensor, result)

    def to_torch(self, tensor: Tensor) -> torch.Tensor:
        """A PyTorch tensor over the same memory. It may outlive the handle and the context."""
        capsule = _capsule_new(self.call("to_dlpack", tensor), _UNUSED, None)
        return torch.utils.dlpack.from_dlpack(capsule)

    def free(self, tensor: Tensor) -> None:
        self.call("free", tensor)

    def param(self, tensor: Tensor) -> Tensor:
        return self._tensor("param", tensor)

    def backward_from(self, outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> None:
        if len(outputs) != len(cotangents):
            raise ValueError("each output needs one cotangent")
        self.call("backward_from", _array(outputs), _array(cotangents), len(outputs))

    def grad(self, param: Tensor) -> Tensor:
        return self._tensor("grad", param)

    def zero_grad(self, param: Tensor) -> None:
        self.call("zero_grad", param)

    def tape_reset(self) -> None:
        self.call("tape_reset")

    def output_into(self, buffers: Sequence[Tensor]) -> None:
        self.call("output_into", _array(buffers), len(buffers))

    def grad_into(self, param: Tensor, buffer: Tensor) -> None:
        self.call("grad_into", param, buffer)

    def gather(self, table: Tensor, ids: Tensor) -> Tensor:
        return self._tensor("gather", table, ids)

    def index_add(self, dst: Tensor, ids: Tensor, src: Tensor) -> Tensor:
        return self._tensor("index_add", dst, ids, src)

    def activation_mul(self, a: Tensor, b: Tensor, activation: Activation) -> Tensor:
        return self._tensor("activation_mul", a, b, activation)

    def topk(self, x: Tensor, k: int, smallest: bool = False) -> tuple[Tensor, Tensor]:
        """The values and their ids."""
        pair = self.call("topk", x, k, smallest)
        return pair.first, pair.second

    def residual_em_score(self, x: Tensor, recon: Tensor, nonneg: bool) -> tuple[Tensor, Tensor]:
        """The codes and the relative residuals."""
        pair = self.call("residual_em_score", x, recon, nonneg)
        return pair.first, pair.second
