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


class ReadOnlyWeight(Tensor):
    """A weight or a view of one, whose values are a copy. A write would be lost, so it raises."""

    handle: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def _values(self) -> Tensor:
        raise NotImplementedError

    def _refusal(self) -> Error:
        return Error(
            f"cannot change the weight of '{state_of(self.handle).usage.name}' in place, because "
            "only its float8 form is in memory. Change a sharded weight while it is sharded, and "
            "call f8c.revert before you change a stored one"
        )

    def __repr__(self) -> str:  # type: ignore[override]
        return f"{type(self).__name__}(shape={tuple(self.shape)}, dtype={self.dtype})"

    def tolist(self) -> Any:
        return self._values().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self._values().numpy(force=force)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, _: Tensor) -> None:
        raise self._refusal()

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, first = kwargs or {}, args[0]
        if type(first) is DeferredWeight and (shape := _reshaped(first, func, args[1:])):
            return DeferredWeight(first.handle, shape, first.dtype)
        if func.overloadpacket in _FACTORIES:
            shaped = first.handle.new_empty((), dtype=first.dtype).expand(first.shape)
            return func(shaped, *args[1:], **kwargs)
        formals = func._schema.arguments
        given = dict(zip((each.name for each in formals), args, strict=False)) | kwargs
        written = [given.get(e.name) for e in formals if e.alias_info and e.alias_info.is_write]
        for each in tree_leaves(written):
            if isinstance(each, ReadOnlyWeight):
                raise each._refusal()
        args, kwargs = tree_map_only(ReadOnlyWeight, lambda each: each._values(), (args, kwargs))
        result = func(*args, **kwargs)
        if func.is_view and isinstance(first, ReadOnlyWeight):
            return tree_map_only(Tensor, lambda each: WeightView(first.handle, each), result)
        return result


class DeferredWeight(ReadOnlyWeight):
    """It has a weight's shape and type, and takes its gradient, but it holds only a state's handle.

    f8c's calls ask the state's `source` for the casts. Any other op gets the wide values from
    there, so it gives what it would for an ordinary tensor.
    """

    @staticmethod
    def __new__(cls: Any, handle: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Any:
        weight = Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=handle.device)
        weight.handle = handle
        return weight

    def _values(self) -> Tensor:
        values: Tensor = torch.ops.f8c_ops.whole(self.handle, self.shape, self.dtype)
        return values

    def __tensor_flatten__(self) -> tuple[list[str], torch.dtype]:
        return ["handle"], self.dtype

    @staticmethod
    def __tensor_unflatten__(inner: Any, dtype: torch.dtype, shape: Any, _: object) -> Any:
        return DeferredWeight(inner["handle"], shape, dtype)


class WeightView(ReadOnlyWeight):
    """A view of the wide values of a `DeferredWeight`."""

    viewed: Tensor

    @staticmethod
    def __new__(cls: Any, handle: Tensor, viewed: Tensor) -> Any:
        layout = viewed.shape, viewed.stride(), viewed.storage_offset()
        view = Tensor._make_wrapper_subclass(cls, *layout, dtype=viewed.dtype, device=viewed.device)
        view.handle, view.viewed = handle, viewed
        return view

    def _values(self) -> Tensor:
        return self.viewed

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["handle", "viewed"], None

    @staticmethod
    def __tensor_unflatten__(inner: Any, *_: object) -> Any:
        return WeightView(inner["handle"], inner["viewed"])


def _reshaped(weight: Tensor, func: Any, args: Any) -> Sequence[int] | None:
    """The shape of an op's result, if that is all of the weight, in order and with its own rows."""
    if func.overloadpacket not in _RESHAPES or func is aten.view.dtype:
        return None
    shape = [*args[0]] if args else [*weight.shape]
    shape = [weight.numel() // -math.prod(shape) if size == -1 else size for size in shape]
    is_whole = math.prod(shape) == weight.numel() and shape[-1:] == [weight.shape[-1]]
    if func.overloadpacket is aten.as_strided:
        is_whole &= (tuple(shape), tuple(args[1])) == (weight.shape, weight.stride())
    return shape if is_whole else None
