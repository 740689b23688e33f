"""Reading DLPack capsules, legacy and versioned. The structures follow dlpack.h, version 1."""

import ctypes
from typing import Any

from opreg.dtypes import BFLOAT16, BY_NAME, DType
from opreg.errors import SpecError

DEVICE_TYPES = {
    1: "cpu",
    2: "cuda",
    3: "cpu",
    4: "opencl",
    7: "vulkan",
    8: "metal",
    10: "rocm",
    13: "cuda",
    14: "oneapi",
}
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BFLOAT, _BOOL = 4, 6
_READ_ONLY, _COPIED = 1, 2


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )

    @property
    def dtype(self) -> DType:
        name = "bool" if self.code == _BOOL else f"{_TYPE_NAMES.get(self.code)}{self.bits}"
        if self.lanes != 1 or name not in BY_NAME:
            raise SpecError(f"DLPack type code {self.code} with {self.lanes} x {self.bits} bits is not supported")
        return BY_NAME[name]


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


# Private prototypes: ctypes.pythonapi's own function objects are shared with every other library.
_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(producer: Any, stream: int | None) -> object:
    """A capsule over the producer's memory, ready for use on `stream`. Dropping it releases the memory."""
    try:
        return producer.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        return producer.__dlpack__(stream=stream)


def read(capsule: object) -> tuple[DLTensor, bool]:
    """The tensor in a capsule, valid while the capsule lives, and whether writes to it reach its producer."""
    name = _name(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if name == b"dltensor":
        return DLTensor.from_address(_pointer(capsule, name)), True
    if name != b"dltensor_versioned":
        raise SpecError(f"its __dlpack__ returned {capsule!r}, not an unused DLPack capsule")
    managed = _Versioned.from_address(_pointer(capsule, name))
    if managed.major != 1:
        raise SpecError(f"DLPack version {managed.major}.{managed.minor} is not supported; version 1 is")
    return managed.tensor, not managed.flags & (_READ_ONLY | _COPIED)


class Exporter:
    """Offers a NumPy or CuPy array over DLPack, bfloat16 included, which NumPy itself cannot."""

    def __init__(self, array: Any, dtype: DType) -> None:
        self._bfloat16 = dtype is BFLOAT16
        self._array = array.view("uint16") if self._bfloat16 else array

    def __dlpack__(self, **options: Any) -> object:
        capsule = self._array.__dlpack__(**options)
        if self._bfloat16:
            read(capsule)[0].code = _BFLOAT
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()  # type: ignore[no-any-return]
