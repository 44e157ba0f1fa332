"""Writes the first inputs of one fuzzer.

usage: seeds.py recipe|safetensors|state|artifact FOLDER F8C
"""

import json
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def recipes():
    """Those in the tests and the docs, with the invalid ones."""
    for path in [*ROOT.glob("test/**/*.mlir"), *ROOT.glob("docs/*.md")]:
        text = path.read_text()
        for recipe in re.findall(r"#f8\.recipe<(.*)>", text):
            yield recipe.encode()
        for cast in re.findall(r"#f8\.cast<[^<>]*>", text):
            yield f"delayed, input = {cast}".encode()


def tensor_files(tensors, metadata):
    """Both forms that TensorFile.h takes."""
    header, data = {"__metadata__": metadata}, b""
    for name, dtype, shape, raw in tensors:
        start, data = len(data), data + raw
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header, separators=(",", ":")).encode()
    return [text + b"\0" + data, struct.pack("<Q", len(text)) + text + data]


def safetensors():
    widths = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2, "F8_E4M3": 1, "F8_E5M2": 1, "I32": 4}
    for dtype, width in widths.items():
        tensors = [("x", dtype, [2, 3], b"?" * 6 * width), ("\u00e9", dtype, [], b"@" * width)]
        yield from tensor_files(tensors, {"format": "pt"})


def states():
    tensors = [
        ("a/w.input", "F32", [3], struct.pack("<3f", 7, 2, 0)),
        ("b/w.weight", "F32", [1], struct.pack("<f", 1)),
        ("a/w.input.pending", "F32", [], struct.pack("<f", 5)),
    ]
    yield from tensor_files(tensors, {"f8c.scaling_state": "1"})
    yield from tensor_files(tensors[:2], None)


def drop_code(artifact):
    for target in artifact["targets"]:
        target.pop("code", None)
        target.pop("source", None)
    if "for_reports" in artifact:
        drop_code(artifact["for_reports"])


def artifacts():
    """Bodies without their code, and with default values written out so that they can change."""
    presets = ["tensorwise", "delayed", "rowwise", "blockwise", "mxfp8", "none"]
    models = [["examples/linear.mlir", "--recipe", preset] for preset in presets]
    models += [["examples/linear.mlir", "--report"], ["examples/mlp.mlir", "--no-fuse"]]
    models += [["examples/experts.mlir", "--recipe", preset] for preset in ("delayed", "mxfp8")]
    models += [[model] for model in ROOT.glob("test/compiler/Inputs/*.mlir")]
    with tempfile.TemporaryDirectory() as scratch:
        body, text = Path(scratch, "a.bin"), Path(scratch, "a.json")
        flatc = ["flatc", "-o", scratch, "--strict-json", ROOT / "lib/io/Artifact.fbs"]
        for model in models:
            subprocess.run([sys.argv[3], "compile", *model, "-o", body], cwd=ROOT, check=True)
            yield body.read_bytes()[:64]
            body.write_bytes(body.read_bytes()[24:])
            to_json = ["--json", "--raw-binary", "--defaults-json", "--", body]
            subprocess.run(flatc + to_json, check=True)
            artifact = json.loads(text.read_text())
            drop_code(artifact)
            text.write_text(json.dumps(artifact))
            subprocess.run([*flatc, "--binary", "--force-defaults", text], check=True)
            yield body.read_bytes()


makers = {"recipe": recipes, "safetensors": safetensors, "state": states, "artifact": artifacts}
for index, seed in enumerate(makers[sys.argv[1]]()):
    Path(sys.argv[2], f"seed-{index}").write_bytes(seed)
