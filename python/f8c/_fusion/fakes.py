"""The fake tensors on which a captured graph runs again."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._pytree import tree_leaves

from f8c._lowering.layout import Order, normal_order


def tensors_in(value: object) -> list[Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, Tensor)]


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) is FakeTensor and tensor.layout == torch.strided and not tensor.is_nested


def storage_keys(value: object) -> set[int]:
    """0 stands for the memory of any tensor that is not plain."""
    return {t.untyped_storage()._cdata if is_plain(t) else 0 for t in tensors_in(value)}


def fresh_fake(example: Tensor) -> Tensor:
    """Dynamo's own fakes must not be changed. This one is no leaf, so it may be written."""
    fresh = torch.empty_strided(
        example.shape, example.stride(), dtype=example.dtype, device=example.device
    )
    if example.requires_grad:
        with torch.enable_grad():
            fresh.copy_(torch.empty_like(fresh, requires_grad=True))
    return fresh


def dim_order(tensor: Tensor) -> Order:
    found: Any = torch._prims_common.compute_elementwise_output_logical_to_physical_perm(tensor)
    # Recent PyTorch returns the permutation with a flag.
    order = found[0] if found and not isinstance(found[0], int) else found
    return normal_order(order, tensor.shape)


@contextlib.contextmanager
def faking(mode: Any) -> Iterator[None]:
    """Dynamo has run the same nodes, so its guards already cover whatever they depend on."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        # An enclosing checkpoint must not count the fake tensors among those that it saves.
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda t: t))
        stack.enter_context(mode)
        stack.enter_context(enable_python_dispatcher())
        if mode.shape_env is not None:
            stack.enter_context(mode.shape_env.suppress_guards())
            stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
        yield
