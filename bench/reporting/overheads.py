"""The sections that time the host's work: compilation, dispatch, and the first step."""

from llama_blocks import model_text

from reporting import cells
from reporting.runner import Data, Runner, Section, flags


def time_compiles(runner: Runner) -> Data:
    sizes = runner.sizes(width=(4096, 128), hidden=(14336, 256), rounds=(7, 2))
    model = runner.scratch / "block.mlir"
    model.write_text(model_text(1, sizes["width"], sizes["hidden"]))
    words = [f"--model={model}", f"--rounds={sizes['rounds']}", "--samples=3", "--torchao"]
    return {"options": sizes, "results": runner.peers("compile", *words)}


def render_compiles(data: Data) -> list[str]:
    options = data["options"]
    rows = [
        [
            f"`{target}`",
            *(cells.seconds_with_range(sides[side]) for side in ("f8c", "f8c bf16")),
            *(cells.milliseconds(sides[f"{side} cached"]) for side in ("f8c", "f8c bf16")),
        ]
        for target, sides in data["results"].items()
    ]
    return [
        f"Widths of {options['width']} and {options['hidden']}, over {options['rounds']} rounds:",
        cells.table(
            ["Target", "Float8, cold (range)", "bf16, cold", "Float8, cached", "bf16, cached"], rows
        ),
    ]


def time_host(runner: Runner) -> Data:
    sizes = runner.sizes(layers=(8, 1), rounds=(41, 2), samples=(10, 1))
    command = [*runner.script("llama_host_time.py"), *flags(sizes)]
    return {
        "default": runner.json_object(*command),
        "no_cache": runner.json_object(*command, "--no-cache"),
    }


def render_host(data: Data) -> list[str]:
    options, rows = data["default"]["options"], []
    for side in data["default"]["results"]:
        row = [cells.side_name(side)]
        for seconds in (data["default"]["results"], data["no_cache"]["results"]):
            ratio = cells.ratio_with_quartiles(seconds[side], seconds["bf16"])
            row += [cells.milliseconds(seconds[side]), "1" if side == "bf16" else ratio]
        rows.append(row)
    return [
        f"{options['layers']} layers with widths of {options['width']} and {options['hidden']}, "
        f"at {options['tokens']} tokens on one thread, over {options['rounds']} rounds:",
        cells.table(
            ["", "Step", "Over bf16 (quartiles)", "Step with `use_cache=False`", "Over bf16"], rows
        ),
    ]


def time_first_step(runner: Runner) -> Data:
    sizes = runner.sizes(layers=(4, 1), rounds=(2, 1))
    return runner.json_object(*runner.script("llama_first_step.py"), *flags(sizes))


def render_first_step(data: Data) -> list[str]:
    options, columns = data["options"], []
    for by_side in data["results"].values():
        ours = by_side[f"f8c {options['recipe']}"]
        waits = {cells.side_name(e): [run["seconds"] for run in by_side[e]] for e in by_side}
        waits["f8c's step at a second token count"] = [run["later_seconds"][0] for run in ours]
        columns.append(waits)
    rows = [[row, *(cells.seconds_with_range(e[row]) for e in columns)] for row in columns[0]]
    return [
        f"{options['layers']} layers with widths of {options['width']} and {options['hidden']}, "
        f"with the range over {options['rounds']} rounds:",
        cells.table(["", *(f"`{each}`" for each in data["results"])], rows),
    ]


LLAMA_MODULES = "f8c", "torchao", "transformers"
COMPILE = Section(time_compiles, render_compiles, modules=("torchao",))
HOST_TIME = Section(time_host, render_host, modules=LLAMA_MODULES)
FIRST_STEP = Section(time_first_step, render_first_step, modules=LLAMA_MODULES)
