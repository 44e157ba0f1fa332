"""Writes the function of a head and its loss."""

import functools
from typing import NamedTuple

import torch
from torch import fx

from f8c._lowering.aten import TensorMeta, meta_of
from f8c._lowering.write import Layer, Writer
from f8c._native import Value
from f8c._options import decode_options, dtype_name
from f8c._runtime.region import Port, Region


class LossSettings(NamedTuple):
    ignore_index: int
    is_mean: bool
    soft_cap: float
    """0 means none."""


class _LossWriter(Writer):
    """Its function has one result, which has no tokens."""

    def lower_loss(
        self, node: fx.Node, dtype: torch.dtype, index: torch.dtype, layer: Layer, how: LossSettings
    ) -> None:
        """`dtype` is that of the logits, and `index` that of the labels."""
        (x, weight), options = node.all_input_nodes, decode_options(layer.options)
        labels = self._argument("labels", Port((1,), dtype_name(index), False, is_label=True))
        given, (matrix, of_weight) = self.tensor(x, dtype), self._weight(weight, options.weight, 2)
        loss = self.builder.linear_cross_entropy(given, matrix, labels, options.recipe, *how)
        self.values[node], self._sources[node] = loss, self._sources[x] | of_weight
        self._note_product(layer, given)
        # The forward call runs the GEMMs of both gradients too.
        gemms = 1 + bool(self._sources[x]) + bool(of_weight)
        self._flops[0] += gemms * 2 * meta_of(weight).rows * meta_of(weight).width

    def _result(self, node: fx.Node, dtype: torch.dtype) -> tuple[Value, Port]:
        return self.values[node], Port((), dtype_name(dtype), bool(self._sources[node]))


@functools.cache
def write_loss(
    x: TensorMeta,
    weight: TensorMeta,
    dtypes: tuple[torch.dtype, torch.dtype],
    layer: Layer,
    settings: LossSettings,
    is_grad_enabled: bool,
) -> Region:
    """`dtypes` are those of the logits and of the labels. A call takes x, labels and the weight."""
    graph = fx.Graph()
    writer = _LossWriter(lambda node: str(node.target), is_grad_enabled)
    operands = graph.placeholder("input"), graph.placeholder("weight")
    for node, meta in zip(operands, (x, weight), strict=True):
        node.meta.update(val=meta, is_static=node is operands[1])
        writer.declare(node)
    loss = graph.call_function(write_loss, operands)
    writer.lower_loss(loss, *dtypes, layer, settings)
    return writer.finish([(loss, torch.float32)])
