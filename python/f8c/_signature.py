"""All that a trace of a call depends on, as nested tuples of constants.

It is read on every call. Under torch.compile, Dynamo traces this code and guards on what it reads.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import guard_scalar, statically_known_true

MODULE_INTERNALS = frozenset(
    vars(nn.Module()).keys() - {"training"} | {"_compiled_call_impl", "_f8c_piece", "_f8c_handle"}
)
_SCALARS = (bool, int, float, str, type(None), Enum, torch.dtype, FunctionType, BuiltinFunctionType)
_CONTAINERS = (tuple, list, set, dict)
_MAX_ITEMS, _MAX_DEPTH = 64, 4
"""A container past these counts as an object like any other."""


class TensorKind(NamedTuple):
    cls: type
    dtype: torch.dtype
    device: torch.device
    shape: tuple[int, ...]
    """An argument has -1 for each leading size but 1, which a tracer's symbols never stand for.
    It is empty if those are not the first argument's."""
    requires_grad: bool


class ModuleKind(NamedTuple):
    path: str
    """With a final dot, or empty for the root."""
    cls: type
    has_hooks: bool
    attributes: tuple[tuple[str, object], ...]
    tensors: tuple[tuple[str, TensorKind], ...]


class Opaque(NamedTuple):
    """An argument that is neither a dense tensor nor a constant."""

    description: str


class Signature(NamedTuple):
    arguments: tuple[tuple[int | str, object], ...]
    """By position or keyword: a TensorKind, an Opaque or a constant."""
    modules: tuple[ModuleKind, ...]
    autocast: torch.dtype | None
    is_grad_enabled: bool


Description = tuple[tuple[Any, ...], tuple[Any, ...], torch.dtype | None, bool]
"""A signature in bare tuples, which are quicker to make, and which Dynamo takes for constants."""


def _items(value: Any, depth: int) -> Any:
    """None unless it is a small container."""
    if type(value) not in _CONTAINERS or len(value) > _MAX_ITEMS or depth > _MAX_DEPTH:
        return None
    return value.items() if type(value) is dict else value


def _snapshot(value: Any, depth: int = 0) -> Any:
    """What it holds now; of another object, only which it is."""
    if type(value) in (int, float):
        return guard_scalar(value)  # Dynamo may have made a symbol of it.
    if isinstance(value, _SCALARS):
        return value
    items = _items(value, depth)
    return id(value) if items is None else tuple([_snapshot(item, depth + 1) for item in items])


def objects_in(value: object, depth: int = 0) -> list[object]:
    """Those of which a signature knows only the identity, such as a configuration."""
    if isinstance(value, _SCALARS):
        return []
    items = _items(value, depth)
    return [value] if items is None else [o for each in items for o in objects_in(each, depth + 1)]


def attribute_names(module: nn.Module, path: str = "") -> Sequence[str]:
    return [name for name in vars(module) if name not in MODULE_INTERNALS]


Names = Callable[[nn.Module, str], Sequence[str]]
"""Gives the attributes to read of a part, which also comes with its path."""


def _has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or nn.modules.module._global_forward_hooks
        or nn.modules.module._global_forward_pre_hooks
    )


def _describe_tree(
    module: nn.Module, path: str, names: Names, kinds: list[object], tensors: list[Tensor]
) -> None:
    own = []
    for table in (module._parameters, module._buffers):
        for name, each in table.items():
            if each is not None:
                shape = tuple(each.shape)
                own.append((name, (type(each), each.dtype, each.device, shape, each.requires_grad)))
                tensors.append(each)
    attributes = [(name, _snapshot(getattr(module, name))) for name in names(module, path)]
    # The root's hooks run around its forward, as ever.
    has_hooks = path != "" and _has_hooks(module)
    kinds.append((path, type(module), has_hooks, tuple(attributes), tuple(own)))
    for name, child in module._modules.items():
        if child is not None:
            _describe_tree(child, f"{path}{name}.", names, kinds, tensors)


def describe_call(
    module: nn.Module,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    names: Names = attribute_names,
) -> tuple[Description, list[Tensor]]:
    """Also returns its tensors in the same order: arguments, then parameters and buffers."""
    tensors: list[Tensor] = []
    arguments: list[object] = []
    given: list[tuple[int | str, object]] = [*enumerate(args), *kwargs.items()]
    for key, value in given:
        if isinstance(value, _SCALARS):
            arguments.append((key, "constant", _snapshot(value)))
        elif not isinstance(value, Tensor):
            arguments.append((key, "opaque", type(value).__name__))
        elif value.is_nested or value.layout != torch.strided or value.dim() == 0:
            arguments.append((key, "opaque", "nested, sparse or scalar tensor"))
        else:
            tensors.append(value)
            leading = [1 if statically_known_true(size == 1) else -1 for size in value.shape[:-1]]
            shape = (*leading, guard_scalar(value.shape[-1]))
            if value.shape[:-1] != tensors[0].shape[:-1]:
                shape = ()
            # Inference then finds the code that training compiled.
            requires_grad = value.requires_grad or not torch.is_grad_enabled()
            kind = type(value), value.dtype, value.device, shape, requires_grad
            arguments.append((key, "tensor", kind))
    device = tensors[0].device.type if tensors else ""
    autocast = None
    if device in ("cpu", "cuda") and torch.is_autocast_enabled(device):
        autocast = torch.get_autocast_dtype(device)
    kinds: list[object] = []
    _describe_tree(module, "", names, kinds, tensors)
    return (tuple(arguments), tuple(kinds), autocast, torch.is_grad_enabled()), tensors


def signature_of(description: Description) -> Signature:
    arguments, modules, autocast, is_grad_enabled = description

    def argument(tag: str, value: Any) -> object:
        if tag == "constant":
            return value
        return TensorKind(*value) if tag == "tensor" else Opaque(value)

    def module(fields: Any) -> ModuleKind:
        kind = ModuleKind(*fields)
        return kind._replace(tensors=tuple((k, TensorKind(*v)) for k, v in kind.tensors))

    return Signature(
        tuple((key, argument(tag, value)) for key, tag, value in arguments),
        tuple(map(module, modules)),
        autocast,
        is_grad_enabled,
    )


def tensor_arguments(signature: Signature) -> list[tuple[int | str, TensorKind]]:
    return [(key, kind) for key, kind in signature.arguments if isinstance(kind, TensorKind)]


def named_tensors(signature: Signature) -> list[tuple[int | str, TensorKind]]:
    """In the order of `describe_call`: arguments by their key, and the others by their path."""
    return [
        *tensor_arguments(signature),
        *((each.path + name, kind) for each in signature.modules for name, kind in each.tensors),
    ]
