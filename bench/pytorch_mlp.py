"""Times one MLP block in PyTorch: converted by f8c, under torchao and torch.compile, and in bf16.

The block has f32 weights under bf16 autocast, as examples/finetune_gpt2.py trains it. A first step
starts before the conversion, with empty caches on disk. f8c goes first, so it pays for what
PyTorch's tracer loads on first use, which torch.compile then finds loaded.
"""

import argparse
import copy
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torchao.float8
from torch import Tensor, nn
from transformers.models.gpt2.modeling_gpt2 import GPT2MLP, GPT2Config
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from finetune_gpt2 import use_torchao  # noqa: E402

import f8c  # noqa: E402

Call = Callable[[Tensor], Tensor]
PEER = "torchao compiled"
OTHERS = ["torchao", "bf16", "bf16 compiled"]


def make_block(args: argparse.Namespace) -> nn.Module:
    if args.block == "gpt2":
        return nn.Sequential(GPT2MLP(args.hidden, GPT2Config(n_embd=args.width)))
    sizes = {"hidden_size": args.width, "intermediate_size": args.hidden}
    return nn.Sequential(LlamaMLP(LlamaConfig(**sizes, num_attention_heads=1)))


def prepare(side: str, block: nn.Module, recipe: str) -> Call:
    if side.startswith("f8c"):
        f8c.convert(block, recipe)
    if side.startswith("torchao"):
        use_torchao(block, recipe)
    return torch.compile(block) if side.endswith("compiled") else block


def measure(args: argparse.Namespace) -> None:
    plain = make_block(args).to(args.device)
    x = torch.randn(args.tokens, args.width, device=args.device).unsqueeze(0).requires_grad_()
    gradient = torch.randn_like(x, dtype=torch.bfloat16)

    def timed(block: nn.Module, call: Call, steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            block.zero_grad()
            x.grad = None
            with torch.autocast(args.device, torch.bfloat16):
                y = call(x)
            y.backward(gradient)
        if args.device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / steps

    sides, first = {}, {}
    for side in ("f8c", PEER, *args.others):
        block = copy.deepcopy(plain)
        start = time.perf_counter()
        sides[side] = block, prepare(side, block, args.recipe)
        timed(*sides[side], 1)
        first[side] = time.perf_counter() - start
        timed(*sides[side], 2)
    rounds = [
        {side: timed(*sides[side], args.samples) for side in list(sides)[:: -1 if index % 2 else 1]}
        for index in range(args.rounds)
    ]

    print(
        f"{args.block}, {args.tokens} x {args.width} x {args.hidden}, {args.recipe}, on "
        f"{args.device} with {torch.get_num_threads()} threads; torch {torch.__version__}, "
        f"torchao {torchao.__version__}"
    )
    print(f"{'':16}  first step     step  over f8c's (range)")
    for side in sides:
        ratios = sorted(times[side] / times["f8c"] for times in rounds)
        print(
            f"{side:16}  {first[side]:8.2f} s  "
            f"{statistics.median(times[side] for times in rounds) * 1e3:7.2f} ms  "
            f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        )
    print(f"f8c's first step comes {first[PEER] / first['f8c']:.1f} times sooner than {PEER}'s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--block", choices=["gpt2", "llama"], default="gpt2")
    parser.add_argument("--recipe", default="tensorwise")
    parser.add_argument(
        "--others",
        nargs="*",
        choices=OTHERS,
        default=OTHERS,
        help="sides beside f8c and compiled torchao; PyTorch's bf16 is very slow without AVX-512",
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--hidden", type=int, default=3072)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--samples", type=int, default=5, help="steps of each side in a round")
    args = parser.parse_args()
    if min(args.tokens, args.width, args.hidden, args.rounds, args.samples) < 1:
        parser.error("sizes and counts must be at least 1")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=f"{folder}/torch", F8C_CACHE_DIR=f"{folder}/f8c")
        measure(args)


if __name__ == "__main__":
    main()
