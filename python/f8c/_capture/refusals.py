"""Finds what Dynamo traces without complaint, but would not repeat faithfully.

A block that does any of it is not captured.
"""

from typing import Any

from torch import fx
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables.misc import RandomVariable

from f8c._errors import UnsupportedError


def _calls_kernel(module: fx.GraphModule) -> bool:
    """Whether the graph calls an op of another library, or a Triton kernel."""
    targets = [node.target for node in module.graph.nodes]
    spaces = {getattr(each, "namespace", "aten") for each in targets}
    spaces |= {getattr(each, "_qualified_op_name", "aten").split(":")[0] for each in targets}
    return bool(spaces - {"aten", "prims", "f8c_ops"})


def _refuse_subgraphs(module: fx.GraphModule) -> None:
    """A checkpoint or an autograd.Function in a graph is only Dynamo's approximation of it.

    Functions that wrap a library's kernel, as FlashAttention's do, are written to allow that.
    """
    for node in module.graph.nodes:
        names = [str(each.target) for each in node.all_input_nodes if each.op == "get_attr"]
        attributes = [getattr(module, each) for each in names]
        if bodies := [each for each in attributes if isinstance(each, fx.GraphModule)]:
            if (name := getattr(node.target, "__name__", "")) != "autograd_function_apply":
                raise UnsupportedError(f"it calls {name}")
            if not any(map(_calls_kernel, bodies)):
                # Some releases of PyTorch trace `Tensor.register_hook` as an autograd.Function.
                raise UnsupportedError("it calls an autograd.Function, or hooks a gradient")


def _refuse_hidden_state(output: Any) -> None:
    """Dynamo makes a constant of a shuffle, and calls a cached function past its cache."""
    if any(isinstance(each, RandomVariable) for each in output.side_effects._get_modified_vars()):
        raise UnsupportedError("it shuffles, samples or seeds with Python's random numbers")
    for name in (guard.name for guard in output.guards if guard.name.endswith(".__wrapped__")):
        if not name.startswith(("G['torch']", "G['__import_torch']", "G['__import_torch_dot_")):
            function = name.removesuffix(".__wrapped__").rpartition(".")[2]
            raise UnsupportedError(f"it calls {function}, whose results are cached")


def refuse_unfaithful(module: fx.GraphModule) -> None:
    """Call it while Dynamo is compiling the graph. It raises UnsupportedError with the reason."""
    _refuse_subgraphs(module)
    _refuse_hidden_state(InstructionTranslator.current_tx().output)
