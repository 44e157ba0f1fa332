"""The sections that time kernels and GEMMs on the CPU, each beside bf16."""

import re

from reporting import cells
from reporting.runner import ROOT, Data, Runner, Section, flags

STEP_RECIPES = "tensorwise", "delayed", "rowwise"


def time_step(runner: Runner) -> Data:
    sizes = runner.sizes(M=(1024, 32), K=(1024, 128), N=(2816, 128), rounds=(5, 2), samples=(3, 1))
    recipes = STEP_RECIPES[:2] if runner.is_quick else STEP_RECIPES
    results = runner.peers("llama", *flags(sizes), "--torchao=compiled", "--recipes", *recipes)

    model = runner.scratch / "swiglu.mlir"
    widths = {"1024": str(sizes["K"]), "2816": str(sizes["N"])}
    text = (ROOT / "examples/swiglu.mlir").read_text()
    model.write_text(re.sub("|".join(widths), lambda width: widths[width[0]], text))
    command = [*runner.program("f8c"), "bench", "model", model, "--recipe=tensorwise"]
    command += flags({"tokens": sizes["M"]} | runner.sizes(samples=(21, 3)))
    plotted = runner.json_object(*command, f"--plot={runner.scratch / 'step.svg'}")
    return {"options": sizes, "results": results, "plotted": plotted}


def render_step(data: Data) -> list[str]:
    options = data["options"]
    rows = [
        [
            f"`{recipe}`",
            *(cells.milliseconds(sides[e]) for e in ("f8c", "bf16 eager", "bf16 compiled")),
            cells.ratio_with_range(sides["f8c"], sides["bf16 eager"]),
            cells.milliseconds(sides["torchao compiled"]),
        ]
        for recipe, sides in data["results"].items()
    ]
    headings = ["Recipe", "f8c", "PyTorch bf16, eager", "PyTorch bf16, compiled"]
    headings += ["f8c's time over eager bf16's (range)", "torchao, emulated and compiled"]
    return [
        f"Widths of {options['K']} and {options['N']} at {options['M']} tokens, over "
        f"{options['rounds']} rounds:",
        cells.table(headings, rows),
        "![A tensorwise step's time over that of f8c's own bf16 step](step.svg)",
    ]


def time_casts(runner: Runner) -> Data:
    shape = runner.sizes(M=(8192, 256), K=(4096, 256))
    sizes = shape | runner.sizes(rounds=(5, 2), samples=(3, 1))
    results = runner.peers("cast", *flags(sizes), "--torchao=reusing")
    command = [*runner.program("f8c"), "bench", "cast", f"--plot={runner.scratch / 'casts.svg'}"]
    plotted = runner.csv_rows(*command, *flags(shape | runner.sizes(samples=(61, 3))))
    return {"options": sizes, "results": results, "plotted": plotted}


def render_casts(data: Data) -> list[str]:
    options, peer, rows = data["options"], "torchao compiled, reusing", []
    for case, sides in data["results"].items():
        recipe, layouts = case.split(", ")
        times = (cells.milliseconds(sides[side]) for side in ("f8c", "copy", peer))
        speedup = cells.ratio_with_range(sides[peer], sides["f8c"])
        rows.append([f"`{recipe}`", layouts.removesuffix(" layout"), *times, speedup])
    headings = ["Cast", "Layouts", "f8c", "bf16 copy", "torchao, compiled"]
    return [
        f"{options['M']} x {options['K']} elements, over {options['rounds']} rounds:",
        cells.table([*headings, "Speedup over torchao's CPU code (range)"], rows),
        "![The bandwidth of each cast, as a share of a bf16 copy's](casts.svg)",
    ]


def time_loss(runner: Runner) -> Data:
    sizes = runner.sizes(
        tokens=(8192, 64), width=(1024, 32), vocabulary=(16384, 64), samples=(7, 2)
    )
    command = [*runner.program("loss-head"), "--baselines", "whole", "bf16", *flags(sizes)]
    return {"options": sizes, "results": runner.csv_rows(*command)}


def render_loss(data: Data) -> list[str]:
    names = {"chunks": "Float8, chunked", "whole": "Float8, whole logits", "bf16": "bf16, chunked"}
    options, rows = data["options"], []
    for row in data["results"]:
        ratio = (float(row[key]) for key in ("ratio", "lower_quartile", "upper_quartile"))
        rows.append(
            [
                names[row["variant"]],
                cells.milliseconds([float(row["time_s"])]),
                "1" if row["variant"] == "chunks" else cells.spread(*ratio),
                f"{int(row['bytes']) / 2**20:,.0f} MiB",
            ]
        )
    return [
        f"A vocabulary of {options['vocabulary']} and a width of {options['width']} at "
        f"{options['tokens']} tokens, over {options['samples']} rounds:",
        cells.table(["", "Step", "The first row's time over this (quartiles)", "Memory"], rows),
    ]


def time_memory(runner: Runner) -> Data:
    sizes = runner.sizes(
        blocks=(32, 2), width=(256, 64), tokens=(512, 64), samples=(9, 3), budgets=(5, 2)
    )
    command = [*runner.script("time_vs_memory.py"), "--program", *runner.program("time-vs-memory")]
    command += [*flags(sizes), f"--plot={runner.scratch / 'time-vs-memory.svg'}"]
    return {"options": sizes, "results": runner.csv_rows(*command)}


def render_memory(data: Data) -> list[str]:
    seconds = {row["schedule"]: [float(row["time_s"])] for row in data["results"]}
    return [
        f"With no recomputation, a step takes {cells.milliseconds(seconds['none'])} in float8 and "
        f"{cells.milliseconds(seconds['bf16'])} in bf16. Each point is the median of "
        f"{data['options']['samples']} rounds.",
        "![Step time against peak memory](time-vs-memory.svg)",
    ]


STEP = Section(time_step, render_step, modules=("torchao",))
CASTS = Section(time_casts, render_casts, modules=("torchao",))
LOSS = Section(time_loss, render_loss, programs=("loss-head",))
MEMORY = Section(time_memory, render_memory, ("time-vs-memory",), modules=("matplotlib",))
