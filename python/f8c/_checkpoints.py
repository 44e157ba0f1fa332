"""Float8 weights in a `state_dict`: a float8 `weight`, beside its scales."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from f8c import _rules, _stored
from f8c._linear import dequantize
from f8c._native import Error
from f8c._options import Stored, decode_options, dtype_name
from f8c._runtime.state import is_taken
from f8c._stored import BLOCK, is_stored

_SCALE_KEYS = "weight_scale", "weight_scale_inv"
"""Despite their names, checkpoints mean both to multiply the float8 values."""
_FLOAT8_TYPES = torch.float8_e4m3fn, torch.float8_e5m2
Saved = dict[str, Any]


def rename_saved(layer: nn.Module, saved: Saved, prefix: str) -> None:
    if stored := _stored.format_of(layer):
        saved[f"{prefix}weight"] = saved.pop(f"{prefix}weight_codes").view(stored.codes_dtype)


def _is_float8(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype in _FLOAT8_TYPES


def _pop_scale(layer: Any, saved: Saved, prefix: str) -> Tensor:
    """Checks the float8 weight's scales, and returns them as f32 of rank 0 or 2."""
    codes, keys = saved[f"{prefix}weight"], [prefix + each for each in _SCALE_KEYS]
    if len(found := [each for each in keys if each in saved]) != 1:
        raise Error(f"expected one of the scales {keys} beside a float8 weight, but got {found}")
    if codes.shape != layer.weight.shape:
        raise Error(f"expected the shape {tuple(layer.weight.shape)}, but got {tuple(codes.shape)}")
    if codes.dim() != 2:
        raise Error("only a matrix can be loaded from float8")
    scale: Tensor = saved.pop(found[0])
    (rows, columns), given = codes.shape, tuple(scale.shape)
    lines = (rows, 1) if _rules.stock_class(type(layer)) in (None, nn.Linear) else (1, columns)
    blocks = -(-rows // BLOCK), -(-columns // BLOCK)
    if scale.numel() != 1 and given not in (lines, (max(lines),), blocks):
        raise Error(
            f"expected one scale, one for each output {lines} or one for each block of {BLOCK} x "
            f"{BLOCK} {blocks}, but got the shape {given}"
        )
    own = scale.float()
    if not scale.is_floating_point() or not bool((own >= 0).all() & own.isfinite().all()):
        raise Error("expected scales of a float type, that are finite and not negative")
    return own.reshape(() if scale.numel() == 1 else blocks if given == blocks else lines).clone()


def _widen(layer: Any, saved: Saved, prefix: str, device: torch.device | None = None) -> None:
    scale, codes = _pop_scale(layer, saved, prefix), saved[f"{prefix}weight"]
    if isinstance(codes, DTensor):
        raise Error("cannot widen a float8 weight that is sharded")
    stored = Stored(dtype_name(codes.dtype), dtype_name(layer.weight.dtype), False)
    codes = codes.to(device)
    saved[f"{prefix}weight"] = dequantize(codes, scale.to(codes.device), stored)


def widen_stored(model: nn.Module, saved: Saved) -> Saved:
    """Returns a copy in which the model's stored weights are wide, and on the CPU."""
    saved = dict(saved)
    for name, layer in model.named_modules(remove_duplicate=False):
        prefix = f"{name}.".lstrip(".")
        if is_stored(layer) and _is_float8(saved.get(f"{prefix}weight")):
            _widen(layer, saved, prefix, torch.device("cpu"))
    return saved


def _load_storable(layer: Any, saved: Saved, prefix: str, assigns: bool) -> None:
    weight, own = saved[f"{prefix}weight"], layer.weight_codes if is_stored(layer) else layer.weight
    device = weight.device if assigns or own.is_meta else own.device
    options = decode_options(layer._f8c_options)
    if isinstance(own, DTensor) != isinstance(weight, DTensor):
        raise Error("expected the weight to be sharded as the layer's is")
    if _is_float8(weight):
        scale = _pop_scale(layer, saved, prefix).to(device)
        if reason := _stored.why_unusable(options.recipe, weight.shape, scale):
            raise Error(reason)
        codes = weight.detach().to(device, memory_format=torch.contiguous_format, copy=not assigns)
    elif isinstance(weight, DTensor) or weight.shape != own.shape:
        raise Error(f"expected float8, or a whole matrix of the shape {tuple(own.shape)}")
    elif own.device == device and torch.equal(weight.to(device), _stored.wide_values(layer)):
        # These are its own values, as `widen_stored` gave them. Another cast could change them.
        assert options.stored is not None
        codes, scale = own.view(options.stored.codes_dtype), layer.weight_scale
    else:
        codes, scale = _stored.quantize(layer, weight.to(device, layer.weight.dtype))
    _stored.set_codes(layer, codes, scale, layer.weight.dtype)
    del saved[f"{prefix}weight"]
    saved[f"{prefix}weight_codes"], saved[f"{prefix}weight_scale"] = layer.weight_codes, scale


def _quantizes_itself(module: nn.Module) -> bool:
    """As the layers of other libraries do, whose checkpoints are their own business."""
    weight = getattr(module, "weight", None)
    is_wide = isinstance(weight, Tensor) and weight.dtype in _rules.WIDE_TYPES
    return not is_wide or any(hasattr(module, each) for each in _SCALE_KEYS)


def _load_weight(module: Any, saved: Saved, prefix: str, assigns: bool) -> None:
    weight = saved.get(f"{prefix}weight")
    has_scale = any(prefix + each in saved for each in _SCALE_KEYS)
    if not isinstance(weight, Tensor):
        return None
    if not is_stored(module):
        is_quantized = has_scale or (_is_float8(weight) and _rules.is_linear(module))
        if not is_quantized or _quantizes_itself(module):
            return None
    if has_scale and not _is_float8(weight):
        raise Error(f"it has scales, so expected it to be float8, but got {weight.dtype}")
    is_layer = is_taken(module) and _rules.is_linear(module)
    if is_stored(module) or (is_layer and not _stored.why_not_storable(module)):
        return _load_storable(module, saved, prefix, assigns)
    return _widen(module, saved, prefix)


def load(module: nn.Module, saved: Saved, prefix: str, assigns: bool) -> None:
    """Rewrites the weights in `saved` of a module and its unconverted parts, for `Module` to load.

    A float8 weight is stored as it is where it can be, and else becomes its wide values. A wide one
    for a stored layer is cast.
    """
    try:
        _load_weight(module, saved, prefix, assigns)
    except Error as error:
        raise Error(f"cannot load '{prefix}weight': {error}") from None
    for name, child in module._modules.items():
        if child is not None and not is_taken(child):
            load(child, saved, f"{prefix}{name}.", assigns)
