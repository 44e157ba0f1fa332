"""The sections that count the bytes which GPU kernels move. They time nothing."""

import json

from llama_blocks import model_text

from reporting.cells import side_name, table
from reporting.runner import Data, Runner, Section, flags

TARGETS = {
    "none": "sm_90",
    "delayed": "sm_90",
    "tensorwise_pow2": "sm_90",
    "blockwise": "sm_90",
    "mxfp8": "sm_100",
    "rowwise_with_gw_hp": "sm_90",
    "tensorwise": "sm_90",
    "rowwise": "sm_90",
}
"""For each recipe, a GPU whose GEMMs apply its scales natively."""
FORMS = "fused", "unfused"


def count_layer(runner: Runner) -> Data:
    sizes = runner.sizes(width=(4096, 256), hidden=(14336, 512), heads=(32, 4))
    return runner.json_object(*runner.script("llama_bytes.py"), "--brief", *flags(sizes))


def render_layer(data: Data) -> list[str]:
    options, rows = data["options"], []
    for side, count in data["results"].items():
        ours, pytorchs = count["f8c_per_token"], count["pytorch_per_token"]
        figures = (ours + pytorchs) / 1e3, pytorchs / 1e3, count["fixed"] / 1e6
        rows.append([side_name(side), *(f"{round(each):,}" for each in figures)])
    return [
        f"One layer's forward and backward pass, with a width of {options['width']}, a hidden "
        f"width of {options['hidden']} and {options['heads']} heads:",
        table(["", "kB per token", "Of which in PyTorch's ops", "MB per step for weights"], rows),
    ]


def count_block(runner: Runner) -> Data:
    sizes = runner.sizes(width=(4096, 128), hidden=(14336, 256), tokens=(8192, 256))
    model = runner.scratch / "block.mlir"
    model.write_text(model_text(1, sizes["width"], sizes["hidden"]))

    def totals(recipe: str, tokens: int) -> object:
        options = [f"--recipe={recipe}", f"--target={TARGETS[recipe]}", f"--tokens={tokens}"]
        text = runner.output(*runner.program("f8c"), "explain", model, *options, "--json")
        return json.loads(text)["totals"]

    # The difference between two token counts leaves out the weights.
    results = {each: [totals(each, n * sizes["tokens"]) for n in (1, 2)] for each in TARGETS}
    return {"options": sizes, "results": results}


def _kernel_bytes(totals: dict[str, int]) -> int:
    return totals["forward_kernel_bytes"] + totals["backward_kernel_bytes"]


def render_block(data: Data) -> list[str]:
    options, rows = data["options"], []
    for recipe, (once, twice) in data["results"].items():
        added = (_kernel_bytes(twice[form]) - _kernel_bytes(once[form]) for form in FORMS)
        cells = [f"{each / options['tokens'] / 1e3:,.0f}" for each in added]
        cells += [str(once[form]["kernel_launches"]) for form in FORMS]
        rows.append(["bf16" if recipe == "none" else f"`{recipe}`", TARGETS[recipe], *cells])
    headings = ["Recipe", "GPU", "kB per token", "kB, unfused", "Launches", "Launches, unfused"]
    return [
        f"A training step with a width of {options['width']} and a hidden width of "
        f"{options['hidden']}:",
        table(headings, rows),
    ]


LAYER_BYTES = Section(count_layer, render_layer, modules=("f8c", "torchao", "transformers"))
BLOCK_BYTES = Section(count_block, render_block)
