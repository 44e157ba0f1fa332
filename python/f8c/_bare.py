"""Products that are no call of a layer: `x @ self.w`, `F.linear(x, fc.weight)` or `grouped_mm`.

A captured graph shows them as nodes, and `EagerProducts` finds them in a call that is not captured.
Both ask `decide`, so the capture does not change which are float8.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import DTensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from f8c import _rules
from f8c._linear import autocast_dtype, float8_product, why_unsupported
from f8c._options import LayerOptions, decode_options
from f8c._parallel.tensor import waited
from f8c._routing import INDEX_TYPES, MAX_EXPERTS
from f8c._runtime.state import HANDLE, is_taken, state_in
from f8c._runtime.usage import Usage

NO_PRODUCT = "its forward has no product that f8c knows"
"""Why a subclass of a linear layer is not float8."""
UNKNOWN_FORM = "the model multiplies by its weight in a form that f8c does not know, such as einsum"
PRODUCT_NAMES = "linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum", "tensordot", "inner"


class Operands(NamedTuple):
    """Tensors, or the nodes of a graph."""

    x: Any
    weight: Any
    bias: Any
    is_transposed: bool
    """Whether the weight is `[in, out]`."""
    ends: Any = None
    """Of each group of rows, if the weight is a stack."""


def product_operands(name: str, args: Any, kwargs: Any) -> Operands | None:
    """Those of a call of `name`, if it is a product that f8c knows."""
    if name == "linear":
        given = dict(zip(("input", "weight", "bias"), args, strict=False)) | kwargs
        return Operands(given["input"], given["weight"], given.get("bias"), False)
    if name in ("matmul", "mm") and len(args) == 2 and not kwargs:
        return Operands(args[0], args[1], None, True)
    if name == "addmm" and len(args) == 3 and not kwargs:
        return Operands(args[1], args[2], args[0], True)
    if name.lstrip("_").removesuffix(".default") == "grouped_mm" and len(args) >= 2:
        given = dict(zip(("offs", "bias", "out_dtype"), args[2:], strict=False)) | kwargs
        if given.get("offs") is not None and given.get("bias") is given.get("out_dtype") is None:
            return Operands(args[0], args[1], None, True, given["offs"])
    return None


def is_grouped_product(x: Tensor, weight: Tensor, ends: Tensor) -> bool:
    """Whether `grouped_mm` multiplies groups of rows by a stack of matrices that f8c can take."""
    if (x.dim(), weight.dim(), ends.dim()) != (2, 3, 1) or ends.dtype not in INDEX_TYPES:
        return False
    is_alike = (x.dtype, x.device) == (weight.dtype, weight.device) and (x.is_cpu or x.is_cuda)
    fits = ends.shape[0] == weight.shape[0] and x.shape[1] == weight.shape[1]
    return bool(is_alike and fits and weight.numel() > 0 and weight.shape[0] <= MAX_EXPERTS)


class Product(NamedTuple):
    """What decides about a product whose weight follows from a module's own tensors alone."""

    sources: Sequence[str]
    """The paths of those tensors."""
    outputs: int
    dtype: torch.dtype
    is_transposed: bool
    is_widened: bool
    """Whether the model has converted the weight to f32 explicitly."""
    is_ranked: bool = False
    is_grouped: bool = False


def _lineage(module: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
    """The modules that hold the tensor at `path`, from the innermost."""
    parts = path.split(".")
    for count in reversed(range(len(parts))):
        yield (name := ".".join(parts[:count])), module.get_submodule(name)


def layers_among(module: nn.Module, paths: Iterable[str]) -> Iterator[Usage]:
    """Of each layer that is meant to be float8, and whose weight is at one of the paths."""
    for path in paths:
        name, _, tensor = path.rpartition(".")
        layer = dict(module.named_modules()).get(name) if tensor == "weight" else None
        if layer is not None and _rules.is_linear(layer) and is_taken(layer):
            usage = state_in(layer).usage
            yield from () if usage.demotions else (usage,)


def _is_left(module: nn.Module) -> bool:
    is_left_layer = _rules.is_linear(module) and not is_taken(module)
    return is_left_layer or isinstance(module, nn.MultiheadAttention)


def decide(module: nn.Module, product: Product) -> tuple[str, LayerOptions] | None:
    """Returns the path of the module that owns its histories, and its options.

    The owner is the innermost converted module that holds the weight. None means that the product
    is not f8c's business.
    """
    trained = {name for name, _ in module.named_parameters()}
    own = trained | {name for name, _ in module.named_buffers()}
    path = max(product.sources, key=lambda e: (e.rpartition(".")[2] == "weight", e in trained))
    holders = [part for e in own.intersection(product.sources) for _, part in _lineage(module, e)]
    if path not in own or any(map(_is_left, holders)):
        return None
    lineage = list(_lineage(module, path))
    name, owner = next((name, each) for name, each in lineage if is_taken(each))
    weight, options = path.removeprefix(f"{name}."), decode_options(vars(owner)["_f8c_options"])
    is_layer = weight == "weight" and _rules.is_linear(owner)
    is_wanted = options.takes_bare_products or (product.is_grouped and options.has_experts)
    if not (is_layer or (is_wanted and (path in trained or options.insists))):
        return None
    usage, parent = state_in(owner).usage, lineage[1][1] if lineage[1:] else None
    is_router = not is_layer and _rules.is_router(path, product.outputs, lineage[0][1], parent)
    if options.insists:
        reason = ""
    elif (is_router or product.is_ranked) and not product.is_grouped:
        reason = _rules.ROUTER
    elif product.outputs < _rules.MIN_OUTPUTS and not is_layer:
        reason = _rules.FEW_OUTPUTS
    elif product.is_widened and product.dtype == torch.float32:
        reason = _rules.WIDENED
    else:
        reason = _rules.why_demoted(usage.demotions.get(weight, ""), product.dtype)
    if reason:
        usage.demote(weight, reason)
    return name, options.of_product(weight, product.is_transposed)._replace(why_wide=reason)


def is_sharded(module: nn.Module) -> bool:
    """Whether FSDP may free its weights between the passes. FSDP marks its modules for Dynamo."""
    return getattr(module, "_is_fsdp_managed_module", False)


class _Origin(NamedTuple):
    tensor: Tensor
    """Kept so that no other tensor gets its id."""
    sources: list[str]
    is_widened: bool = False


def _saving_hooks() -> object:
    return torch._C._autograd._top_saved_tensors_default_hooks(False)


class EagerProducts(TorchFunctionMode):
    """Runs the bare products of one call in float8. Calls of converted parts suspend it."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module, self.hooks = module, _saving_hooks()
        own = [*module.named_buffers(), *module.named_parameters()]
        # Under expert parallelism a module multiplies by `to_local()`, which is a view of this.
        own += [(name, each._local_tensor) for name, each in own if isinstance(each, DTensor)]
        self.origins = {id(tensor): _Origin(tensor, [name]) for name, tensor in own}
        """Of each tensor that follows from the module's own alone."""
        self.has_found = False

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "").strip("_")
        operands = product_operands(name, args, kwargs)
        is_bare = operands is not None and self._is_bare(operands)
        if operands and is_bare and (result := self._multiply(operands)) is not None:
            return result
        result = func(*args, **kwargs)
        given = tree_leaves(args[:1] if name in ("to", "type_as") else (args, kwargs))
        origins = [self.origins.get(id(each)) for each in given if isinstance(each, Tensor)]
        known = [each for each in origins if each]
        sources = [path for each in known for path in each.sources]
        if known and len(known) == len(origins):
            for each in (e for e in tree_leaves(result) if isinstance(e, Tensor)):
                is_widened = _rules.is_widening(name, known[0].tensor.dtype, each.dtype)
                is_widened |= known[0].is_widened and each._is_view()
                if is_widened or id(each) not in self.origins:
                    self.origins[id(each)] = _Origin(each, sources, is_widened)
        elif name in PRODUCT_NAMES and not is_bare:
            for usage in layers_among(self.module, sources):
                self.has_found = True
                usage.fall_back("weight", UNKNOWN_FORM)
        return result

    def _is_bare(self, operands: Operands) -> bool:
        x, weight, bias, is_transposed, ends = operands
        if id(weight) not in self.origins or id(x) in self.origins:
            return False
        if ends is not None:
            return is_grouped_product(x, weight, ends)
        return weight.dim() == 2 and (bias is None or bias.shape == (weight.shape[is_transposed],))

    def _multiply(self, operands: Operands) -> Tensor | None:
        x, weight, bias, is_transposed, ends = operands
        origin, is_grouped = self.origins[id(weight)], ends is not None
        if weight.layout == torch.strided and weight.stride(-2) < weight.stride(-1):
            weight, is_transposed = weight.mT, not is_transposed
        outputs = weight.shape[is_transposed - 2]
        dtype = x.dtype if is_grouped else autocast_dtype(x) or x.dtype
        product = Product(
            origin.sources, outputs, dtype, is_transposed, origin.is_widened, is_grouped=is_grouped
        )
        if isinstance(x, AsyncCollectiveTensor):
            x = waited(x)
        if (decision := decide(self.module, product)) is None:
            return None
        owner, options = self.module.get_submodule(decision[0]), decision[1]
        self.has_found = True
        reason = why_unsupported(x, weight, bias)
        if _saving_hooks() != self.hooks:
            reason = "a checkpoint inside its module repeats it where f8c cannot see it"
        if reason and not options.why_wide:
            state_in(owner).usage.fall_back(options.weight, reason)
        if reason or options.why_wide:
            return None
        handle, encoded = vars(owner)[HANDLE], options.encode()
        return float8_product(x, weight, bias, handle, encoded, is_sharded(owner), None, ends)
