"""Times a training step of one layer of Hugging Face's experts under bf16, torchao and f8c.

The default sizes are Qwen3-30B-A3B's. The routing is random and fixed, and the router's weights get
their gradient. torchao's side is its rowwise prototype in place of each `grouped_mm`, which needs a
GPU. The other sides are still timed if one fails, and the exit status is 1 if that is not torchao.
"""

import argparse
import contextlib
import copy
import statistics
import sys
import traceback
from dataclasses import dataclass, field
from unittest import mock

import llama_sides as sides
import torch
import transformers
from torch import Tensor, nn
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

import f8c

MOST_ERROR = 0.2
"""Of the input's gradient, in norm. Rounding to float8 stays well below it."""
PEERS = "bf16", "f32", "torchao"


def make_experts(args: argparse.Namespace) -> nn.Module:
    config = transformers.Qwen3MoeConfig(
        hidden_size=args.width, moe_intermediate_size=args.hidden, num_experts=args.experts
    )
    config._experts_implementation = "grouped_mm"
    with torch.device(args.device):
        experts: nn.Module = Qwen3MoeExperts(config).bfloat16()
    for each in experts.parameters():
        nn.init.normal_(each, std=each.shape[-1] ** -0.5)
    return experts


def make_batch(args: argparse.Namespace) -> list[Tensor]:
    """The tokens, their choices, the weights of those, and the gradient of the result."""
    with torch.device(args.device):
        x, gradient = torch.randn(2, args.tokens, args.width, dtype=torch.bfloat16)
        logits, choices = torch.randn(args.tokens, args.experts).topk(args.choices)
    return [x, choices, logits.softmax(-1).bfloat16(), gradient]


def with_torchao() -> contextlib.AbstractContextManager[object]:
    from torchao.prototype.moe_training import _to_fp8_rowwise_then_scaled_grouped_mm as multiply

    return mock.patch("transformers.integrations.moe._grouped_mm", multiply)


@dataclass
class Run:
    side: str
    """One of `PEERS`, or a recipe of f8c's."""
    experts: nn.Module
    batch: list[Tensor]
    seconds: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.side == "f32":
            self.experts.float()
            self.batch = [each.float() if each.is_floating_point() else each for each in self.batch]
        elif self.side not in PEERS:
            f8c.convert(self.experts, self.side)

    def step(self) -> Tensor:
        """Returns the input's gradient."""
        x, choices, scores, gradient = (each.detach() for each in self.batch)
        with with_torchao() if self.side == "torchao" else contextlib.nullcontext():
            self.experts(x.requires_grad_(), choices, scores.requires_grad_()).backward(gradient)
        self.experts.zero_grad()
        f8c.end_step(self.experts)
        assert x.grad is not None
        return x.grad.float()

    def time(self, steps: int) -> None:
        self.seconds.append(sides.mean_seconds(self.step, steps, self.batch[0].device))

    def check_fused(self) -> None:
        report = f8c.Report(self.experts)
        if self.side not in PEERS and (report.left or report.regions != {"": [[""]]}):
            raise RuntimeError(f"expected one fused call, but got:\n{report}")


def report(runs: list[Run], errors: dict[str, float]) -> None:
    peers = [each for each in runs if each.side in PEERS]
    table = [["", "step (ms)", "error", *(f"on {each.side}" for each in peers)]]
    for run in runs:
        figures = f"{statistics.median(run.seconds) * 1e3:.2f}", f"{errors[run.side]:.3f}"
        label = run.side if run in peers else f"f8c {run.side}"
        speedups = (sides.ratio_with_range(peer.seconds, run.seconds) for peer in peers)
        table.append([label, *figures, *speedups])
    sides.print_table(table)
    print("The error is that of the input's gradient against the first row's, in norm.")
    print("Each speedup has its range over the rounds.")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--recipes", nargs="*", choices=sides.RECIPES, default=sides.RECIPES)
    parser.add_argument(
        "--peers", nargs="+", choices=PEERS, help="default: bf16, and torchao on a GPU"
    )
    sizes = {"experts": 128, "choices": 8, "width": 2048, "hidden": 768, "tokens": 8192}
    for name, default in (sizes | {"rounds": 5, "samples": 3}).items():
        parser.add_argument(
            f"--{name}", type=sides.positive, default=default, help=f"default: {default}"
        )
    args = parser.parse_args()
    if args.choices > args.experts:
        parser.error("--choices must be at most --experts")
    args.peers = args.peers or ["bf16", "torchao"][: 1 + (args.device == "cuda")]
    return args


def main() -> int:
    args = parse()
    torch.manual_seed(0)
    plain, batch = make_experts(args), make_batch(args)
    runs, gradients = [], {}
    for side in (*args.peers, *args.recipes):
        try:
            run = Run(side, copy.deepcopy(plain), batch)
            gradients[side] = run.step()
            run.check_fused()
            runs.append(run)
        except Exception:
            print(f"{side} failed:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
    for index in range(args.rounds):
        for run in runs[:: -1 if index % 2 else 1]:
            run.time(args.samples)

    expected = gradients[runs[0].side] if runs else torch.ones(())
    errors = {e.side: float((gradients[e.side] - expected).norm() / expected.norm()) for e in runs}
    what = f"{args.experts} experts, {args.choices} for each of {args.tokens} tokens"
    sides.print_heading(what, args)
    report(runs, errors)
    failed = [e for e in (*args.peers, *args.recipes) if not errors.get(e, 1) < MOST_ERROR]
    if failed:
        print(f"These failed, or have an error above {MOST_ERROR}:", ", ".join(failed))
    return int(bool(set(failed) - {"torchao"}))


if __name__ == "__main__":
    sys.exit(main())
