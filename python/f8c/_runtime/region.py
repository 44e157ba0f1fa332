"""A region is a part of a captured graph that runs as one function of f8c's dialect."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from f8c._options import dtype_named

FUNCTION_NAME = "region"
MASK_DTYPE = torch.bfloat16
"""Masks enter and leave a function as zeros and ones of this type."""


class Port(NamedTuple):
    """A tensor of a call. The shape of an argument or a result is that of one token."""

    shape: tuple[int, ...]
    dtype_name: str
    has_gradient: bool
    wide_name: str = ""
    """Of an argument that arrives in float8: the type of its values and of its gradient."""
    choices: int = 0
    """Of sorted rows: how many a token has. PyTorch passes that many side by side, as one row."""
    is_fixed: bool = False
    """Of an argument: whether `shape` is its whole shape, as for the ends of groups."""
    is_table: bool = False
    """Of an argument: whether its rows, of any number, repeat until each token has one."""
    is_label: bool = False
    """Of an argument: whether it has one number for each token. PyTorch passes it as a column."""

    def sizes(self, leading: Sequence[Any]) -> tuple[Any, ...]:
        """Of the PyTorch tensor, if it is no table."""
        return self.shape if self.is_fixed else (*leading, *self.shape)

    @property
    def declared_shape(self) -> tuple[int, ...]:
        """Of an argument or a result in the function, with -1 for the tokens."""
        if self.choices:
            return -1, self.choices, self.shape[0] // self.choices
        return (-1,) if self.is_label else self.sizes([-1])

    @property
    def dtype(self) -> torch.dtype:
        return dtype_named(self.dtype_name)

    @property
    def gradient_dtype(self) -> torch.dtype:
        return dtype_named(self.wide_name or self.dtype_name)


class Product(NamedTuple):
    """One `f8.linear` or `f8.grouped_linear` of a region."""

    scope: int
    """The index of the module that owns the weight and its histories."""
    weight: str
    """The weight's name in that module."""
    cast_by: int
    """The index of the product whose cast of the input this one uses, as k uses q's."""
    experts: int = 0
    """Of a grouped product."""


class CastWeight(NamedTuple):
    """A parameter whose casts the call gets from its layer, which keeps or gathers them."""

    position: int
    """Among the parameters."""
    scope: int
    recipe: str
    is_transposed: bool
    is_kept: bool


class Dropout(NamedTuple):
    rate: float
    dtype_name: str
    """Of the tensor that it drops from."""


class Region(NamedTuple):
    """Plain data, so that it can be a constant in graphs that PyTorch caches on disk."""

    text: str
    arguments: tuple[Port, ...]
    """Those that the graph gives, and then a mask for each dropout."""
    dropouts: tuple[Dropout, ...]
    parameters: tuple[Port, ...]
    results: tuple[Port, ...]
    result_names: tuple[str, ...]
    reaches: tuple[tuple[bool, ...], ...]
    """For each result, whether its gradient reaches each argument and then each parameter."""
    is_steep: bool
    """Whether a derivative can be infinite, which would turn a gradient of zero into NaN."""
    scopes: tuple[str, ...]
    """For each module whose handle the call gets, how the names of its weights start in `text`."""
    products: tuple[Product, ...]
    flops_per_token: tuple[int, int]
    """Of the GEMMs, in forward and in backward."""
    checkpoint: str
    is_sharded: bool
    """Whether FSDP may free the weights between the two passes."""
    cast_weights: tuple[CastWeight, ...] = ()
    fuses_accumulation: bool = False
    has_budget: bool = False
    partition: str = ""
    """Equal among the regions of one graph."""
    position: int = 0
    """Among those regions."""

    def encode(self) -> str:
        return json.dumps(self)

    def without_gradients(self, unused: frozenset[int]) -> "Region":
        """Returns the same region, with no backward pass from the results at these positions."""
        text = self.text
        for index in unused:
            name = f'f8.name = "{self.result_names[index]}"'
            text = text.replace(f"{{{name}}}", f"{{f8.frozen, {name}}}")
        return self._replace(text=text)

    def text_as(self, function: str, prefix: str) -> str:
        """Returns `text` with another function name, and with `prefix` before each parameter's."""
        escaped = "".join(
            chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
            for byte in prefix.encode()
        )
        symbol = re.sub(r"\W", "_", function, flags=re.ASCII)
        text = self.text.replace(f"@{FUNCTION_NAME}(", f"@{symbol}(", 1)
        return text.replace('= f8.param "', f'= f8.param "{escaped}')


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


@functools.cache
def decode(encoded: str) -> Region:
    region = Region(*_as_tuples(json.loads(encoded)))
    return region._replace(
        arguments=tuple(Port(*each) for each in region.arguments),
        dropouts=tuple(Dropout(*each) for each in region.dropouts),
        parameters=tuple(Port(*each) for each in region.parameters),
        results=tuple(Port(*each) for each in region.results),
        products=tuple(Product(*each) for each in region.products),
        cast_weights=tuple(CastWeight(*each) for each in region.cast_weights),
    )
