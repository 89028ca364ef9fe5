"""What counts as a buffer, and how objects without the buffer protocol give up their memory."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from ._context import Region

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class SupportsDLPack(Protocol):
    """An array such as NumPy's, or a tensor such as PyTorch's."""

    def __dlpack__(self) -> object: ...


Buffer: TypeAlias = "ReadableBuffer | SupportsDLPack | Region"
"""C-contiguous host memory: a `Region`, or an object with the buffer protocol or DLPack."""

Buffers: TypeAlias = "Buffer | Sequence[Buffer]"
"""One buffer, or a list or tuple of buffers, which count as laid one after the other."""

Integers: TypeAlias = "Sequence[int] | ReadableBuffer | SupportsDLPack"
"""An array of integers of any width, or a list, a tuple or a range."""


def export_memory(value: Any, name: str) -> object:  # noqa: ANN401
    """Return an object with the buffer protocol, or a DLPack capsule, for the argument `name`.

    The extension module calls this when it could not get a buffer from `value` itself.
    """
    if isinstance(value, Region):
        return value._memory()
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.ndarray):
        if value.dtype.hasobject:
            raise BufferError(f"{name} holds Python objects, not plain data")
        # The buffer protocol has no format for dates, or for types such as bfloat16.
        return value.view(f"V{value.itemsize}")
    if hasattr(value, "__dlpack__"):
        return _export_tensor(value, name)
    try:
        return memoryview(value)
    except TypeError:
        raise TypeError(
            f"{name} must have the buffer protocol or DLPack, as bytes and arrays do, "
            f"but it is of the type {type(value).__name__}"
        ) from None


def _export_tensor(tensor: Any, name: str) -> object:  # noqa: ANN401
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        if tensor.device.type != "cpu":
            raise BufferError(f"{name} is not in host memory, but on the device {tensor.device}")
        if tensor.is_neg():
            raise BufferError(f"{name} is a lazily negated view; call resolve_neg first")
        storage = tensor.untyped_storage()
        end = tensor.storage_offset() * tensor.element_size() + tensor.nbytes
        if tensor.is_contiguous() and tensor.nbytes > 0 and end > storage.nbytes():
            raise BufferError(f"{name} is larger than its storage, which has been shrunk")
        # DLPack does not stop `resize_` from freeing the memory under an operation. PyTorch refuses
        # to resize a storage once NumPy has had a view of it.
        if storage.resizable():
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    try:
        return tensor.__dlpack__(max_version=(1, 0), copy=False)
    except TypeError:
        # DLPack specifies this for a producer that knows only versions before 1.0.
        return tensor.__dlpack__()
