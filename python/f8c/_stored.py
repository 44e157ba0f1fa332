"""Frozen weights that are stored in float8.

Such a layer has no parameter `weight`. It has the float8 values as the uint8 parameter
`weight_codes`, which FSDP2 shards and no change of type touches, and the buffer `weight_scale`. Its
attribute `weight` stands for the wide values, and its `state_dict` has a float8 `weight` as
checkpoints do.
"""

import collections
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from f8c import _native
from f8c._linear import dequantize
from f8c._native import Error
from f8c._options import Stored, decode_options, dtype_name
from f8c._rules import WIDE_TYPES
from f8c._runtime.casts import Request
from f8c._runtime.deferred import DeferredWeight
from f8c._runtime.memory import lend, native_device, stream_of
from f8c._runtime.state import is_taken, state_in

FORMAT = "weight_format"
"""The attribute that has a stored layer's `Stored`, as a plain tuple for pickles."""
IS_TIED = "_f8c_is_tied"
"""The attribute that `mark_ties` sets."""
BLOCK = 128
SHARDED = "it is sharded already; call store_frozen before you shard"
PARALLEL = "a weight that is stored in float8 cannot be tensor-parallel"
BORROWED = "f8c.compile shares it with the original module; use f8c.convert"


def is_stored(layer: nn.Module) -> bool:
    return FORMAT in vars(layer) and "weight" not in layer._parameters


def format_of(layer: nn.Module) -> Stored | None:
    return Stored(*vars(layer)[FORMAT]) if is_stored(layer) else None


def wide_values(layer: Any) -> Tensor:
    codes = layer.weight_codes.detach()
    whole = codes.full_tensor() if isinstance(codes, DTensor) else codes
    return dequantize(whole, layer.weight_scale, Stored(*vars(layer)[FORMAT]))


class _Source:
    """A `WeightSource`."""

    def __init__(self, layer: nn.Module) -> None:
        self._layer = state_in(layer).owner

    def whole(self) -> Tensor:
        return wide_values(self._layer())

    def casts(self, request: Request) -> None:
        return None

    def outdate(self) -> None:
        return None


def attach(layer: Any) -> None:
    """Gives a stored layer its attribute `weight`, for its state, device and type."""
    if stored := format_of(layer):
        state, codes = state_in(layer), layer.weight_codes
        state.source = _Source(layer)
        handle = state.new_handle(codes.device if codes.is_cuda else torch.device("cpu"))
        vars(layer)["weight"] = DeferredWeight(handle, codes.shape, stored.wide_dtype)


def _weight_cast(recipe: str) -> _native.CastInfo | None:
    """None unless both GEMMs that read the weight are float8."""
    return _native.cast_of(recipe, "weight_for_grad_input") and _native.cast_of(recipe, "weight")


@functools.cache
def _quantizer(
    shape: tuple[int, int], dtype: torch.dtype, device: torch.device, cast: str, grid: Any
) -> _native.Launcher:
    """`cast` starts with its `dtype`, and `grid` is the shape of its scales."""
    builder = _native.Builder("store")
    weight = builder.argument("weight", _native.DType[dtype_name(dtype)], shape, True)
    codes, scale = builder.quantize(weight, cast, None, "")
    builder.result("codes", codes, frozen=True)
    inverse = builder.elementwise("arith.divf", [builder.constant(1, scale), scale])
    builder.result("scale", inverse, frozen=True)
    module = _native.Module(native_device(device), builder.text(), False, False)
    settings = _native.Checkpoint.none, _native.WeightCasts.keep, (), False
    function = _native.Function(native_device(device), module, *settings)
    narrow = torch.float8_e5m2 if "E5M2" in cast else torch.float8_e4m3fn
    arguments = [(shape[1], dtype, dtype)]
    results = [(shape[1], narrow, narrow), (grid, torch.float32, torch.float32)]
    lends = functools.partial(lend, device)
    return _native.Launcher(function, device, arguments, [], results, [""], (0, 0), lends)


def quantize(layer: Any, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the recipe's forward cast. Short blocks along rows serve no backward GEMM, so those
    recipes get square ones."""
    options = decode_options(layer._f8c_options)
    cast, is_transposed = _weight_cast(options.recipe), options.is_transposed
    assert cast is not None
    rows, columns = (matrix := weight.detach().t() if is_transposed else weight.detach()).shape
    text, grid = cast.text, (rows, 1) if cast.block_rows else ()
    if cast.block_columns:
        grid = -(-rows // BLOCK), -(-columns // BLOCK)
    if cast.block_columns and cast.block_rows == 1:
        narrow = "f8E5M2" if cast.dtype == _native.DType.float8_e5m2 else "f8E4M3FN"
        text = f"dtype = {narrow}, granularity = block128x128, power_of_two = true"
    launcher = _quantizer((rows, columns), weight.dtype, weight.device, text, grid)
    codes, scale = launcher.forward([matrix], False, [_native.State()], stream_of(weight.device))
    return (codes.t().contiguous(), scale.t().contiguous()) if is_transposed else (codes, scale)


def _are_powers_of_two(scale: Tensor) -> bool:
    return scale.is_meta or bool((torch.frexp(scale).mantissa == 0.5).all())


def why_unusable(recipe: str, shape: torch.Size, scale: Tensor) -> str:
    """Why a recipe's GEMMs cannot take a float8 matrix with these scales."""
    if (cast := _weight_cast(recipe)) is None:
        return ""
    if scale.shape not in ((), (shape[0], 1), (1, shape[1])) and not cast.block_columns:
        return "its scales are for blocks of 128 x 128, so convert with the recipe 'blockwise'"
    if cast.block_columns == 32 and not _are_powers_of_two(scale):
        return "mxfp8 needs scales that are powers of two, so convert with the recipe 'blockwise'"
    return ""


def set_codes(layer: Any, codes: Tensor, scale: Tensor, dtype: torch.dtype) -> None:
    """Makes `codes` the layer's own. A sharded layer's are copied into its shards."""
    vars(layer)[FORMAT] = dtype_name(codes.dtype), dtype_name(dtype), _are_powers_of_two(scale)
    layer._parameters.pop("weight", None)
    if isinstance(held := layer._parameters.get("weight_codes"), DTensor):
        held.detach().copy_(codes.view(torch.uint8))
    else:
        layer._parameters["weight_codes"] = nn.Parameter(codes.view(torch.uint8), False)
    layer.register_buffer("weight_scale", scale)
    layer._f8c_configure(layer._f8c_conversion, decode_options(layer._f8c_options))


def mark_ties(model: nn.Module) -> None:
    """Tells each layer whether another module has its weight, which storing it would not free."""
    owners = collections.Counter(
        id(e) for part in model.modules() for e in part._parameters.values()
    )
    for layer in filter(is_taken, model.modules()):
        if (weight := layer._parameters.get("weight")) is not None:
            vars(layer)[IS_TIED] = owners[id(weight)] > 1


def why_not_storable(layer: Any) -> str:
    if not layer._f8c_is_stock or layer.weight.dim() != 2 or "weight" not in layer._parameters:
        return "its weight is not a plain matrix"
    if layer.weight.requires_grad:
        return "it is not frozen"
    if type(layer.weight) is not nn.Parameter or getattr(layer, "_is_fsdp_managed_module", False):
        return SHARDED
    if layer._f8c_conversion.is_whole:
        return BORROWED
    if vars(layer).get(IS_TIED):
        return "another module shares it"
    if layer.weight.dtype not in WIDE_TYPES or state_in(layer).usage.demotions:
        return "it is not float8"
    recipe = decode_options(layer._f8c_options).recipe
    return "" if _weight_cast(recipe) else "its recipe reads it in high precision"


def store(layer: Any) -> None:
    weight = layer.weight
    if weight.is_meta:
        raise Error(f"cannot store '{state_in(layer).usage.name}', whose weight has no values yet")
    set_codes(layer, *quantize(layer, weight), weight.dtype)


def unstore(layer: Any) -> None:
    """Gives it a wide weight with the values that the stored one stands for."""
    if FORMAT not in vars(layer):
        return
    if is_stored(layer):
        if isinstance(layer.weight_codes, DTensor):
            raise Error("cannot widen a stored weight that is sharded")
        del vars(layer)["weight"]
        layer._parameters["weight"] = nn.Parameter(wide_values(layer), False)
    del layer.weight_codes, layer.weight_scale, vars(layer)[FORMAT]


def keeping_types(layer: Any, change: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """For `Module._apply`. A change of type applies to the wide values, and not the scales."""
    stored, scale = Stored(*vars(layer)[FORMAT]), layer.weight_scale
    probe = change(scale.new_empty(0, dtype=stored.wide_dtype))
    if probe.dtype in WIDE_TYPES:
        vars(layer)[FORMAT] = tuple(stored._replace(wide_name=dtype_name(probe.dtype)))

    def apply(tensor: Tensor) -> Tensor:
        changed = change(tensor)
        is_retyped = tensor is scale and changed.dtype != scale.dtype
        return scale.to(changed.device) if is_retyped else changed

    return apply
