"""Fuses the blocks of a model inside the user's own torch.compile, as Inductor's first pass."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._guards import CompileContext
from torch._inductor import config
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx.experimental.symbolic_shapes import guard_float

from f8c._errors import UnsupportedError
from f8c._fusion.fuse import fuse
from f8c._fusion.nodes import example_of
from f8c._fusion.sizes import replace_uses
from f8c._options import build_digest
from f8c._runtime.ops import REGION
from f8c._torch_state import ModeState

_BLOCK = "f8c_block"
_serials = itertools.count()
_first_values: dict[tuple[int | None, str], object] = {}
"""Of each float that a block has read, by Dynamo's frame and the float's name."""


class FuseBlocks(CustomGraphPass):
    """Runs the passes that the user had set, and then fuses each block as it would be outside."""

    def __init__(self, earlier: Any) -> None:
        passes = earlier if isinstance(earlier, list | tuple) else [earlier]
        self.earlier = [each for each in passes if each is not None]

    def __call__(self, graph: fx.Graph) -> None:
        for each in self.earlier:
            each(graph)
        blocks = [node.meta[_BLOCK] for node in graph.nodes if _BLOCK in node.meta]
        for block in dict.fromkeys(blocks):
            nodes = list(graph.nodes)
            inside = [i for i, node in enumerate(nodes) if node.meta.get(_BLOCK) == block]
            run = nodes[inside[0] : inside[-1] + 1] if inside else []
            # The layers of a block that is refused stay float8, each by itself.
            with contextlib.suppress(UnsupportedError):
                fuse(run, block[1], lambda program: (REGION, (program.encoded,)), is_whole=False)

    def uuid(self) -> Any:
        """Part of the key of Inductor's cache. It is None if one of the user's passes has none."""
        others = [e.uuid() if isinstance(e, CustomGraphPass) else None for e in self.earlier]
        return None if None in others else repr(("f8c", build_digest(), others))


def _fix_numbers(nodes: Sequence[fx.Node]) -> None:
    """Makes each float a guarded constant until it changes, as Dynamo does by default.

    Under `dynamic=True` even a norm's eps is symbolic, which would keep the norm out of a region.
    """
    frame = getattr(CompileContext.current_compile_id(), "frame_id", None)
    for node in {each: None for user in nodes for each in user.all_input_nodes}:
        number = example_of(node)
        if node.target == "item" and isinstance(number, torch.SymFloat) and number.node.has_hint():
            hint = number.node.hint
            if _first_values.setdefault((frame, str(node.args[0])), hint) == hint:
                replace_uses(node, guard_float(number))


def mark_block(nodes: Sequence[fx.Node], modes: ModeState) -> None:
    """Says that the nodes are one call of a block, which starts in `modes`, and sets the pass."""
    if not torch._dynamo.config.assume_static_by_default:
        _fix_numbers(nodes)
    block = next(_serials), modes
    for node in nodes:
        node.meta[_BLOCK] = block
    if not isinstance(config.pre_grad_custom_pass, FuseBlocks):
        config.pre_grad_custom_pass = FuseBlocks(config.pre_grad_custom_pass)
