"""A pipeline's tensors on disk, and their way to and from a device."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opreg.dtypes import BFLOAT16, as_dtype
from opreg.errors import PipelineError, SpecError
from opreg.frameworks.foreign import default_framework
from opreg.placement import Placement
from opreg.spec import Output
from opreg.tensor import CPU, Layout, Tensor

HostArray = np.ndarray[Any, Any]


def open_npy(path: Path) -> tuple[HostArray, Output]:
    """The file's array, mapped and not yet read, and what it holds."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise SpecError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, EOFError) as error:
        raise SpecError(f"{path} is not a whole .npy file of numbers ({error}); write it with numpy.save") from None
    return array, Output(as_dtype(array.dtype.newbyteorder("=")), array.shape)


def transfer(array: HostArray, held: Output, placement: Placement) -> Any:
    """A file's array as a tensor of the run's framework and device."""
    framework = placement.framework or default_framework(placement.device)
    if held.dtype.digits > 32 and not framework.has_64_bits():
        raise SpecError(f"JAX would narrow its {held.dtype} values; turn on jax_enable_x64, or save 32-bit values")
    layout = Layout.contiguous(*held, placement.device)
    result, address = framework.allocator(layout)()
    target = Tensor(address, layout, result).array()
    if placement.device == CPU:
        target[...] = array
    else:
        # The copy runs on CuPy's stream, which need not be the framework's.
        target.device.synchronize()
        with target.device:
            target.set(np.asarray(array, held.dtype.numpy, order="C"))
        target.device.synchronize()
    publish = framework.publisher(placement.example, layout)
    return publish(result) if publish else result


def to_host(array: Any) -> HostArray:
    """A NumPy or CuPy result as a NumPy array."""
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    host: HostArray = (array.view("u2") if array.itemsize == 2 else array).get().view(array.dtype)
    return host


def require_npz_target(path: Path) -> None:
    if path.suffix != ".npz":
        raise PipelineError(f"{path}: results are written as .npz; give the file that ending")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise PipelineError(f"{path}: {path.parent} is not a folder that can be written to")


def save_npz(path: Path, arrays: Mapping[str, HostArray]) -> None:
    """Write all or nothing. The format has no bfloat16, so that is widened, exactly, to float32."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        # Not numpy.savez, whose own keywords would swallow an output named `file`.
        with draft.open("xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        stored = array.astype(np.float32) if as_dtype(array.dtype) is BFLOAT16 else array
                        np.lib.format.write_array(member, stored, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise PipelineError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)
