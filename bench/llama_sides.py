"""Hugging Face's Llama layers under bf16, torchao and f8c, for the benchmarks that compare them."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torchao
import transformers
from torch import Tensor
from torchao.float8 import Float8LinearConfig, convert_to_float8_training

import f8c

TORCHAO_RECIPES = ("tensorwise", "rowwise")
RECIPES = (*TORCHAO_RECIPES, "delayed", "rowwise_with_gw_hp", "blockwise", "mxfp8")
LLAMA_8B = {"width": 4096, "hidden": 14336, "heads": 32}
TINY = {"width": 32, "hidden": 64, "heads": 2}


@dataclass(frozen=True)
class Side:
    library: str
    recipe: str = ""
    is_compiled: bool = False
    """Whether each layer has torch.compile."""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.library, self.recipe, "compiled" * self.is_compiled]))


BF16, COMPILED_BF16 = Side("bf16"), Side("bf16", is_compiled=True)


def compiled_torchao(recipe: str) -> Side:
    """Under the same recipe if torchao has it, and otherwise under tensorwise."""
    return Side("torchao", recipe if recipe in TORCHAO_RECIPES else "tensorwise", is_compiled=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected at least 1, but got {text}")
    return int(text)


def parse_with_sizes(parser: argparse.ArgumentParser, **defaults: int) -> argparse.Namespace:
    """Adds `--device`, and an option for each size or count in `defaults`."""
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=positive, default=default, help=f"default: {default}")
    args = parser.parse_args()
    if args.width % (2 * args.heads):
        parser.error("--width must be an even multiple of --heads")
    return args


def make_model(
    args: argparse.Namespace, layers: int, use_cache: bool = False
) -> transformers.LlamaModel:
    """In bf16, with the same weights each time."""
    config = transformers.LlamaConfig(
        vocab_size=16,
        hidden_size=args.width,
        intermediate_size=args.hidden,
        num_hidden_layers=layers,
        num_attention_heads=args.heads,
        num_key_value_heads=max(args.heads // 4, 1),
        use_cache=use_cache,
    )
    torch.manual_seed(0)
    with torch.device(args.device):
        return transformers.LlamaModel(config).bfloat16()


def random_tokens(model: transformers.LlamaModel, count: int) -> Tensor:
    """One sequence of hidden states."""
    return torch.randn(1, count, model.config.hidden_size, dtype=model.dtype, device=model.device)


def convert(model: transformers.LlamaModel, side: Side, may_emulate: bool = True) -> None:
    """With `may_emulate`, torchao on a CPU widens its operands and multiplies them in f32."""
    if side.library == "f8c":
        f8c.convert(model, side.recipe)
    if side.library == "torchao":
        config = Float8LinearConfig.from_recipe_name(side.recipe)
        emulates = may_emulate and model.device.type == "cpu"
        convert_to_float8_training(model, config=replace(config, emulate=emulates))
    if side.is_compiled:
        # All layers and sides share their code, which past this limit would be left eager.
        torch._dynamo.config.recompile_limit = 256
        for layer in model.layers:
            layer.compile()


def check_fused(model: transformers.LlamaModel) -> None:
    """Raises unless each layer's latest call was two fused calls, all in float8."""
    report = f8c.Report(model)
    calls = [len(report.regions.get(f"layers.{index}", ())) for index in range(len(model.layers))]
    if report.left or report.unfused or set(calls) != {2}:
        raise RuntimeError(f"expected two fused calls in each layer, but got:\n{report}")


class Trainer:
    """Runs the forward and backward passes of a model, and never changes its weights."""

    def __init__(self, model: transformers.LlamaModel, tokens: int) -> None:
        """Trainers with the same sizes get the same input and gradient."""
        torch.manual_seed(1)
        self.model = model
        self.x, self.gradient = random_tokens(model, tokens), random_tokens(model, tokens)
        self._optimizer = torch.optim.SGD(model.parameters())

    def step(self) -> Tensor:
        """Returns the input's gradient."""
        x = self.x.detach().requires_grad_()
        self.model(inputs_embeds=x).last_hidden_state.backward(self.gradient)
        # With no gradients the optimizer updates nothing, but it still ends f8c's scaling step.
        self._optimizer.zero_grad()
        self._optimizer.step()
        assert x.grad is not None
        return x.grad

    def time(self, steps: int) -> float:
        return mean_seconds(self.step, steps, self.x.device)


def mean_seconds(step: Callable[[], object], steps: int, device: torch.device) -> float:
    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    start = now()
    for _ in range(steps):
        step()
    return (now() - start) / steps


def ratio_with_range(over: list[float], under: list[float]) -> str:
    """The median of the rounds' ratios, with the least and the greatest."""
    ratios = sorted(a / b for a, b in zip(over, under, strict=True))
    return f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"


def print_heading(what: str, args: argparse.Namespace) -> None:
    place = torch.cuda.get_device_name() if args.device == "cuda" else "the CPU"
    print(
        f"{what}, widths {args.width} and {args.hidden}, on {place}; torch {torch.__version__}, "
        f"torchao {torchao.__version__}, transformers {transformers.__version__}"
    )


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out-json", type=Path, help="a file for the options and the raw results")


def save_json(args: argparse.Namespace, results: object) -> None:
    if args.out_json:
        options = {name: value for name, value in vars(args).items() if name != "out_json"}
        args.out_json.write_text(json.dumps({"options": options, "results": results}, indent=1))


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for label, *cells in rows:
        print(label.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def verdict(is_met: bool) -> str:
    return "meets" if is_met else "MISSES"
