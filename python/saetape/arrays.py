"""NumPy arrays and PyTorch tensors as the C library's tensors, with no copy."""

import ctypes
import sys
from contextlib import nullcontext
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from saetape.library import Context
from saetape.structs import CPU, DTYPES, Shape, Tensor

Array: TypeAlias = Any  # a NumPy array or a PyTorch tensor

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_rename_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
_TAKEN = b"used_dltensor"  # a capsule keeps a pointer to its name


def is_tensor(x: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def is_array(x: object) -> bool:
    return isinstance(x, np.ndarray) or is_tensor(x)


def module_of(x: Array) -> ModuleType:
    return sys.modules["torch"] if is_tensor(x) else np


def dtype_name(x: Array) -> str:
    return str(x.dtype).removeprefix("torch.") if is_tensor(x) else str(x.dtype.name)


def device_of(x: Array) -> int:
    return int(x.device.index) + 1 if is_tensor(x) and x.is_cuda else CPU


def checked(x: object, name: str) -> Array:
    """The same values, in a form that the library can read."""
    if not is_array(x) or isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{name} must be a NumPy array or a PyTorch tensor, not {type(x).__name__}")
    array: Array = x
    if dtype_name(array) not in DTYPES:
        raise TypeError(f"{name} has dtype {dtype_name(array)}: use one of {', '.join(DTYPES)}")
    if not is_tensor(array):
        return np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"])
    if array.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{name} is on the device {array.device}: move it to the CPU or to CUDA")
    if array.layout != module_of(array).strided or array.is_nested:
        raise TypeError(f"{name} must be a dense tensor")
    array = array.detach().resolve_neg().contiguous()
    needed = (array.storage_offset() + array.numel()) * array.element_size()
    if array.numel() and (not array.data_ptr() or array.untyped_storage().nbytes() < needed):
        raise ValueError(f"{name} has no memory behind it")
    return array


def as_rows(x: object, name: str) -> Array:
    """[..., width] as a matrix."""
    array = checked(x, name)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"{name} must be rows [..., width], but its shape is {list(array.shape)}")
    if "float" not in dtype_name(array):
        raise TypeError(f"{name} must hold floating-point numbers, not {dtype_name(array)}")
    return array.reshape(-1, array.shape[-1])


def zeros_like(x: Array, shape: tuple[int, ...], dtype: str) -> Array:
    """Of x's kind, and on its device."""
    if is_tensor(x):
        return x.new_zeros(shape, dtype=getattr(module_of(x), dtype))
    return np.zeros(shape, dtype)


def copy_of(x: Array) -> Array:
    return x.clone() if is_tensor(x) else x.copy()


def c_shape(*dims: int) -> Shape:
    return Shape(len(dims), dims)


class Shared:
    """A checked array, with the CUDA stream on which this thread's work on it is queued."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self._device = device_of(array)
        if self._device != CPU:
            self._stream = module_of(array).cuda.current_stream(array.device)
        self._first_place = self._place()

    def _place(self) -> tuple[int, int] | None:
        x = self._array
        return (x.data_ptr(), x.untyped_storage().nbytes()) if is_tensor(x) else None

    def can_move(self) -> bool:
        """PyTorch frees a tensor's memory in resize_ and share_memory_, whoever is reading it."""
        return self._first_place is not None

    def has_moved(self) -> bool:
        return self._place() != self._first_place

    def tensor(self, c: Context) -> Tensor:
        """A new handle, on any thread. This object must outlive its use."""
        x = self._array
        if not is_tensor(x):
            dtype = DTYPES.index(dtype_name(x))
            wrapped: Tensor = c.wrap(x.ctypes.data, c_shape(*x.shape), None, dtype, CPU)
            return wrapped
        on_gpu = self._device != CPU
        # Given our stream, PyTorch makes it wait for what is queued on its own.
        with module_of(x).cuda.stream(self._stream) if on_gpu else nullcontext():
            capsule = x.__dlpack__(stream=c.cuda_stream(self._device) if on_gpu else None)
        managed = _capsule_pointer(capsule, b"dltensor")
        _rename_capsule(capsule, _TAKEN)  # first, as a leak is better than two owners
        taken: Tensor = c.from_dlpack(managed)
        return taken


def lend(c: Context, array: Array) -> Tensor:
    """A checked array as a temporary tensor. The caller keeps the array alive."""
    tensor: Tensor = c.temporary(Shared(array).tensor(c))
    return tensor


def copy_out(c: Context, tensor: Tensor, like: Array, dtype: str) -> Array:
    """A tensor as an array whose memory NumPy or PyTorch owns, so that it outlives the context."""
    shape = c.shape_of(tensor)
    array = zeros_like(like, tuple(shape.dims[: shape.rank]), dtype)
    c.assign(lend(c, array), tensor)
    return array
