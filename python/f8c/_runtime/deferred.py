"""A tensor that stands for a weight whose wide values are not in memory."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from f8c._native import Error
from f8c._runtime.state import state_of

aten = torch.ops.aten
_RESHAPES = {aten.alias, aten.detach, aten.view, aten._unsafe_view, aten.as_strided}
_FACTORIES = {aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like}
_FACTORIES |= {aten.new_empty, aten.new_empty_strided, aten.new_zeros, aten.new_ones, aten.new_full}
"""They read only a tensor's shape, type and device."""

_library = torch.library.Library("f8c_ops", "FRAGMENT")
_library.define("whole(Tensor handle, int[] shape, ScalarType dtype) -> Tensor")


def whole_weight(handle: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    if (source := state_of(handle).source) is None:
        raise Error(f"the weight of '{state_of(handle).usage.name}' has been replaced since")
    return source.whole().to(dtype).view(shape)


def _fake_whole(handle: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return handle.new_empty(shape, dtype=dtype)


_library.impl("whole", whole_weight, "CompositeExplicitAutograd")
torch.library.register_fake("f8c_ops::whole", _fake_whole, lib=_library)


def _refuse_change(weight: "DeferredWeight") -> Error:
    return Error(
        f"cannot change the weight of '{state_of(weight.handle).usage.name}' in place, because "
        "only its float8 form is in memory. Change a sharded weight while it is sharded, and call "
        "f8c.revert before you change a stored one"
    )


class DeferredWeight(Tensor):
    """It has a weight's shape and type, and takes its gradient, but it holds only a state's handle.

    f8c's calls ask the state's `source` for the casts. Any other op gets the wide values from
    there, so it gives what it would for an ordinary tensor. An op that would write to it raises an
    error.
    """

    handle: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, handle: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Any:
        weight = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=handle.device)
        weight.handle = handle
        return weight

    def __tensor_flatten__(self) -> tuple[list[str], torch.dtype]:
        return ["handle"], self.dtype

    @staticmethod
    def __tensor_unflatten__(inner: Any, dtype: torch.dtype, shape: Any, _: object) -> Any:
        return DeferredWeight(inner["handle"], shape, dtype)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"DeferredWeight(shape={tuple(self.shape)}, dtype={self.dtype})"

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, _: Tensor) -> None:
        raise _refuse_change(self)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, op, first = kwargs or {}, func.overloadpacket, args[0]
        if isinstance(first, cls) and (shape := _reshaped(first, func, args[1:], kwargs)):
            return cls(first.handle, shape, first.dtype)
        if op in _FACTORIES:
            shaped = first.handle.new_empty((), dtype=first.dtype).expand(first.shape)
            return func(shaped, *args[1:], **kwargs)
        given = (
            dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
        )
        written = [e.name for e in func._schema.arguments if e.alias_info and e.alias_info.is_write]
        for each in tree_leaves([given.get(name) for name in written]):
            if isinstance(each, cls):
                raise _refuse_change(each)
        args, kwargs = tree_map_only(cls, _fetch, (args, kwargs))
        return func(*args, **kwargs)


def _fetch(weight: DeferredWeight) -> Any:
    return torch.ops.f8c_ops.whole(weight.handle, weight.shape, weight.dtype)


def _reshaped(weight: Tensor, func: Any, args: Any, kwargs: Any) -> Sequence[int] | None:
    """The shape of an op's result, if that is all of the weight, in order and with its own rows."""
    if func.overloadpacket not in _RESHAPES or func is aten.view.dtype:
        return None
    shape = [*args[0]] if args else [*weight.shape]
    shape = [weight.numel() // -math.prod(shape) if size == -1 else size for size in shape]
    is_whole = math.prod(shape) == weight.numel() and shape[-1:] == [weight.shape[-1]]
    if func.overloadpacket is aten.as_strided:
        is_whole &= (tuple(shape), tuple(args[1])) == (weight.shape, weight.stride())
    return shape if is_whole else None
