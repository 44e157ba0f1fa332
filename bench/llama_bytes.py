"""Counts the bytes that a Hugging Face Llama layer moves outside its GEMMs and attention.

These are counts of one forward and backward pass in bf16, and not measurements. A kernel or an op
counts each tensor that it reads or writes once. f8c's kernels are those for sm_90, as f8c.explain
lists them. PyTorch's are the ops that reach a dispatch mode or, under torch.compile, the kernels
that Inductor schedules for the device in use.

Each side runs at two token counts. The slope is the bytes a token, and the rest is the weights'
casts. A second run leaves RoPE out, by making it the identity.
"""

import argparse
import contextlib
import copy
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import llama_sides as sides
import torch
import transformers
from llama_sides import BF16, COMPILED_BF16, Side, compiled_torchao
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.models.llama import modeling_llama

import f8c

MOST_BYTES = {Side("f8c", "tensorwise"): 700_000, Side("f8c", "delayed"): 490_000}
"""For each token at Llama 3 8B's widths, without RoPE."""
COMPILED_F8C = Side("f8c", "tensorwise", is_compiled=True)
SIDES = [*MOST_BYTES, COMPILED_F8C, compiled_torchao(""), COMPILED_BF16, BF16]
NOT_COUNTED = re.compile(r"f8c_ops\.|aten\.(mm|_scaled_mm|_scaled_dot_product_|(new_)?empty)")
"""f8c's calls, GEMMs, attention and allocations."""


def size_of(tensor: Tensor) -> int:
    """A broadcast axis counts once."""
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return math.prod(sizes) * tensor.element_size()


class EagerBytes(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        read, written = (
            {id(each): each for each in tree_leaves(tree) if isinstance(each, Tensor)}.values()
            for tree in ((args, kwargs), result)
        )
        storages = {each.untyped_storage().data_ptr() for each in read}
        is_view = not func._schema.is_mutable and all(
            each.untyped_storage().data_ptr() in storages for each in written
        )
        if not (is_view or NOT_COUNTED.match(str(func))):
            self.total += sum(map(size_of, (*read, *written)))
        return result


class InductorBytes:
    """Counts each graph as it is compiled, so a step must run each of them once."""

    total = 0

    def add(self, nodes: list[Any]) -> list[Any]:
        for node in nodes:
            op = getattr(node.node, "op_overload", None) if node.is_extern() else None
            if not NOT_COUNTED.match(str(op)):
                self.total += node.get_read_write_buffers_sizes()
        return nodes

    @contextlib.contextmanager
    def watching(self) -> Iterator["InductorBytes"]:
        torch.compiler.reset()
        # A graph from the cache would not be scheduled.
        with torch._inductor.config.patch(_post_fusion_custom_pass=self.add, fx_graph_cache=False):
            yield self
        if not self.total:
            raise RuntimeError("Inductor scheduled no kernel, so nothing was counted")


class Count(NamedTuple):
    f8c_per_token: float
    pytorch_per_token: float
    fixed: float

    @property
    def per_token(self) -> float:
        return self.f8c_per_token + self.pytorch_per_token


def pytorch_bytes(model: transformers.LlamaModel, side: Side, x: Tensor) -> int:
    model.zero_grad()
    angles = model.rotary_emb(x, torch.arange(x.shape[1], device=x.device)[None])
    gradient = torch.randn_like(x)
    with InductorBytes().watching() if side.is_compiled else EagerBytes() as counter:
        model.layers[0](x.requires_grad_(), position_embeddings=angles).backward(gradient)
    return int(counter.total)


def count(plain: transformers.LlamaModel, side: Side, args: argparse.Namespace) -> Count:
    model = copy.deepcopy(plain)
    # torchao's emulation would add kernels that widen the GEMMs' operands.
    sides.convert(model, side, may_emulate=False)
    one, two = (
        pytorch_bytes(model, side, sides.random_tokens(model, tokens))
        for tokens in (args.tokens, 2 * args.tokens)
    )
    per_token, fixed = 0.0, 2.0 * one - two
    if side.library == "f8c":
        sides.check_fused(model)
        explanation = f8c.explain(model, tokens=8192, target="sm_90")
        per_token = sum(each.bytes_per_token for each in explanation.regions)
        fixed += sum(each.kernel_bytes for each in explanation.regions)
        fixed -= per_token * explanation.tokens
    return Count(per_token, (two - one) / args.tokens, fixed)


def without_rope(plain: transformers.LlamaModel, side: Side, args: argparse.Namespace) -> list[str]:
    """Returns the cells for the kB a token without RoPE, and for the verdict on that count."""
    with mock.patch.object(modeling_llama, "apply_rotary_pos_emb", lambda q, k, *_: (q, k)):
        bare = count(plain, side, args).per_token
    is_8b = all(getattr(args, name) == size for name, size in sides.LLAMA_8B.items())
    most = MOST_BYTES.get(side) if is_8b else None
    return [f"{bare / 1e3:,.1f}", f"{sides.verdict(bare <= most)} {most / 1e3:.0f}" if most else ""]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--brief", action="store_true", help="skip compiled f8c, and the runs without RoPE"
    )
    sides.add_json_option(parser)
    args = sides.parse_with_sizes(parser, tokens=16, **sides.LLAMA_8B)
    plain = sides.make_model(args, layers=1)

    table = [["", "kB a token", "f8c's", "PyTorch's", "weights (MB)", "without RoPE", "target"]]
    chosen = [side for side in SIDES if not (args.brief and side == COMPILED_F8C)]
    counts = {side: count(plain, side, args) for side in chosen}
    for side, own in counts.items():
        per_token = own.per_token, own.f8c_per_token, own.pytorch_per_token
        cells = [*(f"{each / 1e3:,.1f}" for each in per_token), f"{own.fixed / 1e6:,.1f}"]
        cells += ["", ""] if args.brief else without_rope(plain, side, args)
        table.append([str(side), *cells])
    sides.save_json(args, {str(side): own._asdict() for side, own in counts.items()})
    sides.print_heading("One Llama layer", args)
    sides.print_table(table)


if __name__ == "__main__":
    main()
