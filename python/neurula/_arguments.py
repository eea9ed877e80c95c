"""Users' arrays, numbers and options, in the one form that the extension takes of each.

Values are converted and never reinterpreted, and what has no such value is refused by its name.
"""

import json
import operator
import sys
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
RawTensor = tuple[str, str, tuple[int, ...], NDArray[np.uint8]]
Scalar = TypeVar("Scalar", bound=np.generic)

#: The names of numpy's and PyTorch's dtypes that neurula spells otherwise, apart from the usual abbreviations.
DTYPES = {"complex64": "c64", "bfloat16": "bf16", "float8_e4m3fn": "f8_e4m3", "float8_e8m0fnu": "f8_e8m0"}
ABBREVIATIONS = {"float": "f", "uint": "u", "int": "i"}


def _is_torch(value: object) -> bool:
    # A tensor cannot exist unless its package has been imported.
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _array(value: Any, name: str, kinds: str, holds: str, dimensions: int | None) -> NDArray[Any]:
    if type(value) is not np.ndarray:
        if _is_torch(value):
            value = value.detach().cpu()
            # numpy has no bfloat16 or float8.
            value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
        elif isinstance(value, list | tuple) and value and _is_torch(value[0]):
            value = [_array(inner, name, kinds, holds, None) for inner in value]
        if np.ma.is_masked(value):
            raise TypeError(f"{name} has masked values; fill them first")
        value = np.asarray(value)
    array: NDArray[Any] = value
    # JAX's bfloat16 is of no kind that numpy knows.
    kind = "f" if array.dtype.kind == "V" and "float" in array.dtype.name else array.dtype.kind
    if kind not in kinds and array.size:
        raise TypeError(f"{name} must hold {holds}, not {array.dtype}")
    if dimensions is not None and array.ndim != dimensions:
        due = f"have {dimensions} dimension{'s' * (dimensions > 1)}" if dimensions else "be one number"
        raise ValueError(f"{name} must {due}, and has the shape {array.shape}")
    return array


def _packed(array: NDArray[Any], dtype: type[Scalar]) -> NDArray[Scalar]:
    packed = np.asarray(array, dtype, order="C")
    return packed if packed.flags.aligned else packed.copy()


def floats(value: ArrayLike, name: str, dimensions: int | None) -> Floats:
    """Real numbers as contiguous f32."""
    return _packed(_array(value, name, "fiu", "real numbers", dimensions), np.float32)


def doubles(value: ArrayLike, name: str, dimensions: int) -> NDArray[np.float64]:
    """Real numbers as contiguous f64."""
    return _packed(_array(value, name, "fiu", "real numbers", dimensions), np.float64)


def integers(
    value: ArrayLike, name: str, dimensions: int, least: int, most: int, dtype: type[Scalar]
) -> NDArray[Scalar]:
    """Whole numbers from `least` to `most`."""
    array = _array(value, name, "iu", "whole numbers", dimensions)
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not least <= extreme <= most:
            raise ValueError(f"{name} must be from {least} to {most}, not {extreme}")
    return _packed(array, dtype)


def mask(value: ArrayLike, name: str) -> NDArray[np.uint8]:
    """Booleans as bytes. Numbers are refused, since they might be meant as indices."""
    return _packed(_array(value, name, "b", "booleans", 1), np.uint8)


def count(value: SupportsIndex, name: str, least: int = 0) -> int:
    """A whole number that fits 64 bits."""
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    number = operator.index(value)
    if not least <= number < 2**64:
        raise ValueError(f"{name} must be from {least} to 2**64 - 1, not {number}")
    return number


def names(value: str | Iterable[str]) -> list[str]:
    """One name or several."""
    return [value] if isinstance(value, str) else list(value)


def dtype_name(dtype: object) -> str:
    """neurula's name for a dtype of numpy or PyTorch. Its own names stay as they are."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    name = DTYPES.get(name, name)
    return next(
        (short + name.removeprefix(long) for long, short in ABBREVIATIONS.items() if name.startswith(long)), name
    )


def _plain(value: Any, name: str) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(inner, key) for key, inner in value.items()}
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(inner, name) for inner in value]
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"`{name}` cannot be of type {type(value).__name__}")
    if isinstance(value, float) and not np.isfinite(value):
        raise ValueError(f"`{name}` must be finite, not {value}")
    return value


def options(value: object) -> str:
    """Options as JSON."""
    return json.dumps(_plain(value, "an option"))


def tensors(state_dict: Mapping[str, Any]) -> list[RawTensor]:
    """The name, dtype, shape and little-endian bytes of each tensor."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"a state dict maps names to tensors, and cannot be a {type(state_dict).__name__}")
    raw = []
    for name, tensor in state_dict.items():
        if not isinstance(name, str):
            raise TypeError(f"the name of a tensor must be a string, not {name!r}")
        if isinstance(tensor, Mapping):
            raise TypeError(f"`{name}` holds a dict and no tensor; if that is the state dict, pass it alone")
        if _is_torch(tensor):
            flat = tensor.detach().cpu().resolve_conj().resolve_neg().reshape(-1).contiguous()
            # A lone number counts as contiguous with any stride.
            flat, dtype, shape = flat.as_strided(flat.shape, (1,)), flat.dtype, tuple(tensor.shape)
            data = flat.view(sys.modules["torch"].uint8).numpy() if flat.numel() else np.empty(0, np.uint8)
        else:
            array = _array(tensor, f"`{name}`", "fiubc", "numbers", None)
            dtype, shape = array.dtype.name, array.shape
            data = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)
        raw.append((name, dtype_name(dtype), shape, data))
    return raw
