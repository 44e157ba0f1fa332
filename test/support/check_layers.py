"""Checks that each folder includes only those before it, and that one folder sees the FlatBuffer.

usage: check_layers.py ROOT
"""

import re
import sys
from pathlib import Path

# Each folder may include itself and those before it in its group. A nested folder that is listed
# has a place of its own.
LAYERS = {
    "include": "f8c",
    "lib": "support numerics target plan io cuda",
    "dialects": ". F8 Step Kernel Plan",
    "compiler": "support input autodiff quantize fusion planning codegen codegen/cpu codegen/cuda "
    "driver",
    "runtime": "hal hal/cpu hal/cuda hal/nccl hal/mpi alias schedule alloc scaling exec memory "
    "fsdp report api",
    "tools": "f8c/support f8c/bench f8c f8c-opt f8c-lsp-server",
}
# The other groups that a group may include.
BELOW = {
    "include": [],
    "lib": ["include"],
    "dialects": ["include", "lib"],
    "compiler": ["include", "lib", "dialects"],
    "runtime": ["include", "lib"],
    "tools": ["include", "lib", "dialects", "compiler", "runtime"],
}
# Headers that only one folder may include.
PRIVATE = {
    r"flatbuffers/|lib/io/Artifact_generated": "lib/io/",
    r"runtime/api/": "runtime/api/",
}


def layer_of(path):
    """Returns a file's group, and the position in it of the deepest listed folder around it."""
    group, _, rest = path.partition("/")
    folders = LAYERS[group].split()
    around = [name for name in folders if rest.startswith(name + "/")]
    if not around and "." not in folders:
        raise LookupError(f"{path} is in no folder of the layout")
    return group, folders.index(max(around, key=len, default="."))


def objection(path, included):
    for pattern, owner in PRIVATE.items():
        if re.match(pattern, included) and not path.startswith(owner):
            return f"only {owner} may include it"
    if included.startswith("f8c/"):
        included = "include/" + included
    if included.partition("/")[0] not in LAYERS:
        return None
    (group, position), (other, other_position) = layer_of(path), layer_of(included)
    if other in BELOW[group] or (other == group and other_position <= position):
        return None
    return "that comes later in the layout"


def main(root):
    assert objection("runtime/exec/A.h", "runtime/memory/B.h")
    assert objection("runtime/hal/A.h", "runtime/hal/cuda/B.h")
    assert objection("runtime/hal/A.h", "compiler/support/B.h")
    assert objection("lib/plan/A.h", "flatbuffers/flatbuffers.h")
    problems, count = [], 0
    for group in LAYERS:
        for file in sorted((root / group).rglob("*")):
            if file.suffix not in (".h", ".cpp", ".cuh", ".td"):
                continue
            path = file.relative_to(root).as_posix()
            for included in re.findall(r'^#?include ["<](.+)[">]', file.read_text(), re.MULTILINE):
                count += 1
                if why := objection(path, included):
                    problems.append(f"{path} includes {included}, but {why}")
    print("\n".join(problems) or f"{count} includes follow the layout")
    return 1 if problems or count == 0 else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
