"""Times f8c beside PyTorch in bf16 and torchao, each eager and under torch.compile.

  cast     Random bf16 to e4m3, in one layout and in both
  llama    Forward and backward of examples/swiglu.mlir's block
  linear   Forward and backward of one linear layer
  compile  The wait before a Llama block's first step

It needs torch and torchao. The runs are interleaved, with as many threads as OpenMP gives them.
"""

import argparse
import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchao
from llama_blocks import model_text
from torchao.float8 import Float8LinearConfig, convert_to_float8_training
from torchao.float8.config import ScalingGranularity
from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic
from torchao.float8.float8_training_tensor import LinearMMConfig, hp_tensor_and_scale_to_float8
from torchao.float8.float8_utils import tensor_to_amax
from torchao.prototype.blockwise_fp8_training import kernels as blockwise
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx

Tensors = tuple[torch.Tensor, ...]
Cast = Callable[[torch.Tensor], Tensors]
Work = Callable[[], object]
Seconds = dict[tuple[str, str], float]
"""By row and column."""
Turn = Callable[[], Seconds]

E4M3 = torch.float8_e4m3fn
PEER = "torchao compiled"
REUSING = f"{PEER}, reusing"
FORMS = {"eager": "torchao eager", "compiled": PEER, "reusing": REUSING}
"""The column of each way to run torchao. Only casts have the last."""
# torchao has no layer for the others that runs on every device, so they meet its tensorwise one.
TORCHAO_RECIPES = ("tensorwise", "rowwise", "rowwise_with_gw_hp")
RECIPES = (*TORCHAO_RECIPES, "delayed", "blockwise", "mxfp8")


def dynamic(x: torch.Tensor, axis: int | None = None, power_of_two: bool = False) -> Tensors:
    cast = hp_tensor_to_float8_dynamic(
        x,
        E4M3,
        LinearMMConfig(),
        scaling_granularity=ScalingGranularity["TENSORWISE" if axis is None else "AXISWISE"],
        axiswise_dim=axis,
        round_scales_to_power_of_2=power_of_two,
    )
    return cast._data, cast._scale


def transposed(cast: Tensors) -> Tensors:
    return cast[0].t().contiguous(), *cast[1:]


def torchao_casts(scale: torch.Tensor) -> dict[tuple[str, int], list[Cast]]:
    """The casts for each recipe and number of layouts. `scale` is that of an earlier step."""

    def delayed(x: torch.Tensor) -> Tensors:
        return hp_tensor_and_scale_to_float8(x, scale, E4M3)._data, tensor_to_amax(x)

    def and_its_transpose(cast: Cast) -> list[Cast]:
        return [lambda x: ((first := cast(x))[0], *transposed(first))]

    def both_ways(cast: Cast) -> list[Cast]:
        return [cast, lambda x: cast(x.t().contiguous())]

    def by_row_and_column(cast: Cast) -> list[Cast]:
        return [cast, lambda x: transposed(dynamic(x, axis=0, power_of_two=True))]

    def mxfp8(x: torch.Tensor) -> Tensors:
        return tuple(to_mx(x, E4M3, 32, ScaleCalculationMode.RCEIL))

    recipes: list[tuple[str, Cast, Callable[[Cast], list[Cast]]]] = [
        ("tensorwise", dynamic, and_its_transpose),
        ("delayed", delayed, and_its_transpose),
        ("one_pass", partial(dynamic, power_of_two=True), and_its_transpose),
        ("rowwise", partial(dynamic, axis=-1, power_of_two=True), by_row_and_column),
        ("blockwise", blockwise.torch_blockwise_scale_act_quant_lhs, both_ways),
        ("128x128", blockwise.torch_blockwise_scale_weight_quant, and_its_transpose),
        ("mxfp8", mxfp8, both_ways),
    ]
    return {
        (name, layouts): casts
        for name, one, both in recipes
        for layouts, casts in ((1, [one]), (2, both(one)))
    }


def together(casts: list[Cast]) -> Cast:
    return lambda x: tuple(result for cast in casts for result in cast(x))


def reusing(cast: Cast, x: torch.Tensor) -> Cast:
    """Writes to the same tensors each time, as f8c does. On a CPU new ones cost page faults."""
    outputs = [torch.empty_like(result) for result in cast(x)]
    return lambda x: tuple(out.copy_(new) for out, new in zip(outputs, cast(x), strict=True))


@dataclass
class Model:
    text: str
    weights: dict[str, tuple[int, int]]
    """The features into each linear layer, and out of it."""
    forward: Callable[[Any, torch.Tensor], Any]
    width: int


def llama(width: int, hidden: int) -> Model:
    def forward(block: Any, x: torch.Tensor) -> Any:
        normed = block.norm(x)
        return x + block.down(torch.nn.functional.silu(block.gate(normed)) * block.up(normed))

    weights = {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}
    return Model(model_text(1, width, hidden), weights, forward, width)


def linear(k: int, n: int) -> Model:
    x, w, y = f"tensor<?x{k}xbf16>", f"tensor<{n}x{k}xbf16>", f"tensor<?x{n}xbf16>"
    text = f"""func.func @linear(%x: {x}) -> {y} {{
      %w = f8.param "weight" : {w}
      %y = f8.linear %x, %w : ({x}, {w}) -> {y}
      return %y : {y}
    }}"""
    return Model(text, {"only": (k, n)}, lambda block, x: block.only(x), k)


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.torchao_columns = [FORMS[form] for form in args.torchao]
        self.notes: list[str] = []

    def random(self, *sizes: int) -> torch.Tensor:
        return torch.randn(*sizes, dtype=torch.bfloat16, device=self.args.device)

    def once(self, work: Work) -> float:
        if self.args.device == "cpu":
            start = time.perf_counter()
            work()
            return time.perf_counter() - start
        calls = 20
        first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        first.record()
        for _ in range(calls):
            work()
        last.record()
        last.synchronize()
        return float(first.elapsed_time(last)) * 1e-3 / calls

    def turn(self, rows: list[str], column: str, work: Work) -> Turn:
        """Warms `work` up. Its time goes into that column of all those rows."""
        print(f"warming up {column}, {rows[0]}", file=sys.stderr)
        for _ in range(2):
            self.once(work)

        def sample() -> Seconds:
            seconds = statistics.median(self.once(work) for _ in range(self.args.samples))
            return {(row, column): seconds for row in rows}

        return sample

    def f8c(self, *words: object) -> list[dict[str, str]]:
        table = self.folder / "table.csv"
        flags = [f"--device={self.args.device}", f"--samples={self.args.samples}"]
        command = [self.args.f8c, "bench", *map(str, words), *flags, f"--out-filename={table}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0 or ": skipped" in done.stdout:
            sys.exit(done.stderr if done.returncode != 0 else done.stdout)
        return list(csv.DictReader(table.read_text().splitlines()))

    def casts(self) -> list[Turn]:
        def label(recipe: str, layouts: int) -> str:
            return f"{recipe}, {'one layout' if layouts == 1 else 'both'}"

        def ours() -> Seconds:
            return {
                (label(row["recipe"], int(row["layouts"])), column): float(row[key])
                for row in self.f8c("cast", "--M", self.args.M, "--K", self.args.K)
                for column, key in (("f8c", "time_s"), ("copy", "copy_time_s"))
            }

        ours()  # If f8c fails or lacks memory, say so before torch compiles.
        self.notes.append("Reusing: torchao writes to tensors that it keeps, as f8c does.")
        x = self.random(self.args.M, self.args.K)
        return [ours] + [
            self.turn([label(*row)], column, partial(form, x))
            for row, casts in torchao_casts(torch.ones((), device=x.device)).items()
            for column, form in (
                (FORMS["eager"], together(casts)),
                (PEER, torch.compile(together(casts))),
                # Inductor fails on some pairs of these in one graph.
                (REUSING, together([torch.compile(reusing(cast, x)) for cast in casts])),
            )
            if column in self.torchao_columns
        ]

    def step(self, model: Model, recipe: str | None, compiles: bool) -> Work:
        block = torch.nn.ModuleDict(
            {name: torch.nn.Linear(*sizes, bias=False) for name, sizes in model.weights.items()}
        )
        block["norm"] = torch.nn.RMSNorm(model.width, eps=1e-5)
        block.to(self.args.device, torch.bfloat16)
        if recipe:
            config = Float8LinearConfig.from_recipe_name(recipe)
            convert_to_float8_training(
                block, config=replace(config, emulate=self.args.device == "cpu")
            )
        forward = torch.compile(model.forward) if compiles else model.forward
        x = self.random(self.args.M, model.width).requires_grad_()
        gradient = self.random(self.args.M, list(model.weights.values())[-1][1])

        def run() -> None:
            block.zero_grad()
            x.grad = None
            forward(block, x).backward(gradient)

        return run

    def save(self, model: Model) -> Path:
        (path := self.folder / "model.mlir").write_text(model.text)
        return path

    def steps(self, model: Model) -> list[Turn]:
        def ours(recipe: str) -> Seconds:
            rows = self.f8c("model", self.save(model), "--tokens", self.args.M, "--recipe", recipe)
            columns = {"fused": "f8c", "gemms_only": "bare GEMMs", "bf16": "f8c bf16"}
            seconds = {row["variant"]: float(row["time_s"]) for row in rows}
            return {(recipe, column): seconds[variant] for variant, column in columns.items()}

        recipes = self.args.recipes
        turns: list[Turn] = [partial(ours, recipe) for recipe in recipes]
        turns[0]()  # If f8c fails or lacks memory, say so before torch compiles.
        self.notes += [
            f"Beside recipes other than {', '.join(TORCHAO_RECIPES)}, torchao runs tensorwise.",
            "torchao has emulate=True, so its GEMMs are in f32."
            if self.args.device == "cpu"
            else "f8c's step is a CUDA graph, and PyTorch's are not.",
        ]
        for form, compiles in (("eager", False), ("compiled", True)):
            turns.append(self.turn([*recipes], f"bf16 {form}", self.step(model, None, compiles)))
            for own in TORCHAO_RECIPES:
                rows = [r for r in recipes if own == (r if r in TORCHAO_RECIPES else "tensorwise")]
                if rows and FORMS[form] in self.torchao_columns:
                    step = self.step(model, own, compiles)
                    turns.append(self.turn(rows, FORMS[form], step))
        return turns

    def compilations(self, model: Model) -> list[Turn]:
        """torch.compile keeps much in its process, so only its first time is cold."""
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(self.folder / "inductor")

        def wall(work: Work) -> float:
            start = time.perf_counter()
            work()
            return time.perf_counter() - start

        self.notes.append(f"f8c compiles {self.args.model or 'that block'} for each target.")
        theirs = {}
        if PEER in self.torchao_columns:
            step = self.step(model, "tensorwise", compiles=True)
            theirs[PEER] = wall(step) - wall(step)
            self.notes.append(
                f"torch compiles that block once, for {self.args.device}, under tensorwise."
            )

        def cold_and_cached(target: str, column: str, *flags: str) -> dict[str, float]:
            command = [self.args.f8c, "compile", self.args.model or self.save(model), *flags]
            command += ["--target", target, "--output", self.folder / "model.f8c"]
            environment = os.environ | {"F8C_CACHE_DIR": tempfile.mkdtemp(dir=self.folder)}
            run = partial(subprocess.run, command, env=environment, check=True)
            cold, cached = wall(run), statistics.median(wall(run) for _ in range(self.args.samples))
            return {column: cold, f"{column} cached": cached}

        def ours(target: str) -> Seconds:
            seconds = cold_and_cached(target, "f8c")
            seconds |= cold_and_cached(target, "f8c bf16", "--recipe=none")
            return {(target, column): each for column, each in (seconds | theirs).items()}

        return [partial(ours, target) for target in ("cpu", "sm_90")]


def report(rounds: list[Seconds]) -> None:
    """Prints the medians over the rounds."""

    def speedup(row: str, peer: str) -> str:
        each = sorted(times[row, peer] / times[row, "f8c"] for times in rounds)
        return f"{statistics.median(each):.2f} ({each[0]:.2f} to {each[-1]:.2f})"

    rows, columns = (list(dict.fromkeys(names)) for names in zip(*rounds[0], strict=True))
    peers = [column for column in columns if column.startswith(PEER)]
    table = [["ms", *columns, *(f"speedup on {peer}" for peer in peers)]]
    for row in rows:
        medians = (statistics.median(times[row, column] for times in rounds) for column in columns)
        table.append([row, *(f"{m * 1e3:.3f}" for m in medians), *(speedup(row, p) for p in peers)])
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    for line in table:
        print(*(cell.rjust(width) for cell, width in zip(line, widths, strict=True)), sep="  ")


def save_csv(rounds: list[Seconds], path: Path) -> None:
    draft = path.with_name(f"{path.name}.partial")
    with draft.open("w", newline="") as file:
        rows = ((i, *key, time) for i, times in enumerate(rounds) for key, time in times.items())
        csv.writer(file).writerows([("round", "case", "side", "time_s"), *rows])
    draft.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sizes = {
        "cast": (8192, 4096, 0),
        "llama": (1024, 1024, 2816),
        "linear": (16384, 8192, 7168),
        "compile": (1024, 1024, 2816),
    }
    parser.add_argument("what", choices=sizes)
    parser.add_argument("--f8c", type=Path, default=Path(__file__).parents[1] / "build/bin/f8c")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--M", type=int, help="rows, or tokens")
    parser.add_argument("--K", type=int, help="columns, or the width")
    parser.add_argument("--N", type=int, help="columns of the result, or the hidden width")
    parser.add_argument("--model", type=Path, help="a file for f8c to compile instead of the block")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES, help="of a step")
    parser.add_argument(
        "--torchao", nargs="*", choices=FORMS, default=list(FORMS), help="the forms to time"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--samples", type=int, default=5, help="timings of each in a round")
    parser.add_argument("--out-filename", "--out_filename", type=Path, help="CSV of every round")
    args = parser.parse_args()
    for name, default in zip("MKN", sizes[args.what], strict=True):
        setattr(args, name, getattr(args, name) or default)
    if min(args.rounds, args.samples) < 1:
        parser.error("--rounds and --samples must be at least 1")
    if args.out_filename and not args.out_filename.absolute().parent.is_dir():
        parser.error(f"there is no folder for {args.out_filename}")
    # Recipes share functions, and past this limit torch.compile would quietly leave them eager.
    torch._dynamo.config.recompile_limit = 64

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        model = (linear if args.what == "linear" else llama)(args.K, args.N)
        prepare = bench.compilations if args.what == "compile" else bench.steps
        turns = bench.casts() if args.what == "cast" else prepare(model)
        rounds: list[Seconds] = []
        for index in range(args.rounds):
            print(f"round {index + 1} of {args.rounds}", file=sys.stderr)
            ordered = turns[:: -1 if index % 2 else 1]
            rounds.append({key: time for turn in ordered for key, time in turn().items()})
            if args.out_filename:
                save_csv(rounds, args.out_filename)

    shape = " x ".join(str(size) for size in (args.M, args.K, args.N) if size)
    print(
        f"{args.what}, {shape}, on {args.device} with {torch.get_num_threads()} threads; ", end=""
    )
    print(f"torch {torch.__version__}, torchao {torchao.__version__}")
    report(rounds)
    print("A speedup has its range over the rounds.", *bench.notes, sep="\n")


if __name__ == "__main__":
    main()
