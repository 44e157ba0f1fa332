"""The product of a converted linear layer, eagerly and as Dynamo traces it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor

from f8c import _rules, _stored
from f8c._bare import is_sharded
from f8c._capture import review
from f8c._errors import UnsupportedError
from f8c._linear import LINEAR, autocast_dtype, float8_product, why_unsupported, wide_product
from f8c._options import decode_options
from f8c._parallel import tensor as parallel
from f8c._runtime.state import state_of


def _wide(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_stacked = getattr(layer, "_f8c_multiplies_itself", False)
    if getattr(layer, "_f8c_is_stored", False):
        weight = weight.to(x.dtype)
    return wide_product(x, weight, bias, not isinstance(layer, nn.Linear), is_stacked)


def _matrix_and_scale(layer: Any, weight: Tensor) -> tuple[Tensor, Tensor | None]:
    """The bytes and scales of a weight that is stored in float8, or else the weight alone."""
    is_stored = layer._f8c_is_stored and "weight" not in layer._parameters
    return (layer.weight_codes, layer.weight_scale) if is_stored else (weight, None)


def _in_graph(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    handle, options = layer._f8c_handle, layer._f8c_options
    matrix, scale = _matrix_and_scale(layer, weight)
    if reason := why_unsupported(x, weight if scale is None else None, bias):
        review.note_fallback(handle, reason)
        return _wide(layer, x, weight, bias)
    result: Tensor = LINEAR(x, matrix, bias, handle, options, is_sharded(layer), scale, None)
    review.note_layer(handle)
    return result


def _eagerly(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    handle, encoded = layer._f8c_handle, layer._f8c_options
    options, usage = decode_options(encoded), state_of(handle).usage
    if reason := why_unsupported(x, weight, bias):
        result = _wide(layer, x, weight, bias)
        usage.fall_back("weight", reason)
        return result
    demotion, dtype = usage.demotions.get("weight", ""), autocast_dtype(x) or x.dtype
    if not options.insists and (reason := _rules.why_demoted(demotion, dtype)):
        usage.demote("weight", reason)
        return _wide(layer, x, weight, bias)
    matrix, scale = _matrix_and_scale(layer, weight)
    return float8_product(x, matrix, bias, handle, encoded, is_sharded(layer), scale)


def multiply(layer: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`weight` and `bias` are the layer's own. It is float8 if the layer is converted.

    A subclass of `nn.Linear` that sets `_f8c_multiplies_itself` keeps its own forward, which calls
    this. Its weight may be a stack `[n, out, in]`, which gives `n * out` outputs.
    """
    if not getattr(layer, "_f8c_options", ""):
        return _wide(layer, x, weight, bias)
    run = _in_graph if torch.compiler.is_dynamo_compiling() else _eagerly
    if isinstance(x, AsyncCollectiveTensor):
        x = parallel.waited(x)
    if layer._f8c_is_stored and isinstance(layer.weight_codes, DTensor):
        raise UnsupportedError(_stored.PARALLEL)
    if not isinstance(weight, DTensor):
        return run(layer, x, weight, bias)
    is_transposed = not isinstance(layer, nn.Linear)
    if not (style := parallel.style_of(x, weight, bias, is_transposed)):
        return run(layer, x, weight, bias)
    own = parallel.local_input(x, style), parallel.local_weight(weight, style)
    y = run(layer, *own, None if bias is None else parallel.local_bias(bias, style))
    tokens = x if parallel.TOKENS in style else None
    result: Tensor = parallel.global_output(y, weight, tokens, style, is_transposed)
    return result
