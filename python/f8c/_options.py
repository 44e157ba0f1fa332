"""The options of one float8 product, as a constant of a captured graph."""

import functools
import hashlib
import json
from pathlib import Path
from typing import NamedTuple

import torch


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


class Stored(NamedTuple):
    """Of a weight that is stored in float8."""

    codes_name: str
    wide_name: str
    """The types of its elements, and of the weight that they stand for."""
    has_powers_of_two: bool
    """Whether all of its scales are."""

    @property
    def codes_dtype(self) -> torch.dtype:
        return dtype_named(self.codes_name)

    @property
    def wide_dtype(self) -> torch.dtype:
        return dtype_named(self.wide_name)


class LayerOptions(NamedTuple):
    recipe: str
    checkpoint: str
    insists: bool
    """Whether it is float8 even as a router, with few outputs, or widened to f32."""
    takes_bare_products: bool = False
    """Of a module: whether its products with parameters outside linear layers are float8."""
    is_block: bool = False
    """Of a module: whether f8c captures its calls."""
    is_transposed: bool = False
    """Whether the weight is `[in, out]`."""
    weight: str = "weight"
    """The weight's name in the module that owns it."""
    why_wide: str = ""
    """Set once a captured graph has shown that the product must not be float8."""
    gathers_float8: bool = False
    keeps_casts: bool = False
    fuses_accumulation: bool = False
    has_budget: bool = False
    is_stacked: bool = False
    """Whether the weight may be `[n, out, in]`, and the bias `[n, out]`."""
    stored: Stored | None = None
    has_experts: bool = False
    """Of a module: whether the grouped products with its own stacks of weights are float8."""

    def of_product(self, weight: str, is_transposed: bool) -> "LayerOptions":
        """A module's options for a product other than the usual one of a linear layer.

        Its weight may have been computed, so casts of a layer's own would not be of it.
        """
        plain = self._replace(
            gathers_float8=False, keeps_casts=False, is_stacked=False, stored=None
        )
        return plain._replace(weight=weight, is_transposed=is_transposed)

    def encode(self) -> str:
        return json.dumps([build_digest(), *self])


@functools.cache
def decode_options(encoded: str) -> LayerOptions:
    options = LayerOptions(*json.loads(encoded)[1:])
    return options._replace(stored=options.stored and Stored(*options.stored))


@functools.cache
def build_digest() -> str:
    """Keeps graphs that PyTorch cached on disk, with their tape sizes, from another build's use."""
    files = sorted(e for e in Path(__file__).parent.rglob("*") if e.suffix in (".py", ".so"))
    stamps = [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in files]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:12]
