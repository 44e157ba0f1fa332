"""Runs each pass on IR that no pipeline makes, and fails if f8c-opt crashes.

Usage: mutate.py MUTANTS MODEL...
"""

import random
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PHASES = ["flatten", "differentiate", "expand", "fuse", "plan", "horizontal-fusion"]
# The passes that take each phase's IR.
PASSES = {"model": ["flatten"]} | {a: [b] for a, b in zip(PHASES, PHASES[1:], strict=False)}
PASSES["horizontal-fusion"] = []
BACK_ENDS = ["lower-to-vector", "cuda-schedule"]

VALUE = r"%\w+(?:#\d+)?"
# A mutation replaces one match of a pattern by one of the strings beside it.
REPLACEMENTS = [
    (r"(?<![\w%#.])\d+(?![\w.])", ["0", "1", "2", "3", "16", "64", "128", "-1", "4000000000"]),
    (r"\b(transposed|gradient|all|amax|columns|inverse) (?=%)", [""]),
    (r"(?<=cast |tore |duce |axes |_sum )(?=%)", ["transposed ", "gradient ", "amax ", "all "]),
    (r"\{(\w+|\w+ = \d+ : i64)\}|\bguess %\w+|\bunless %\w+", [""]),
    (r"\bin \[\d+, \d+\]", ["in [2, 64]", "in [64, 1]", "in [1, 2]"]),
    (r"(?<=[%\w] )(?=: )", ["{transient} ", "{oneRow} ", "{oneColumn} ", "{mx} ", "{recast} "]),
    (r"(?<=[ {])(f8\.frozen|step\.\w+(?=[,}]))", ["f8.frozen", "step.no_grad", "step.parameter"]),
    (r"\b(arith\.(add|mul|sub|div)f|math\.copysign)", ["arith.maximumf", "math.powf"]),
    (r"\b(forward|backward)(?= [@w])", ["forward", "backward"]),
]


def opt(text: str, *flags: str) -> subprocess.CompletedProcess[str]:
    command = ["f8c-opt", "--mlir-print-op-on-diagnostic=false", *flags]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def mutate(text: str, chance: random.Random) -> str:
    """Makes one edit, which the verifiers may or may not accept."""
    lines = text.split("\n")
    at = chance.randrange(len(lines))
    kind = chance.randrange(6)
    if kind == 0:
        del lines[at]
    elif kind == 1:
        lines[at - 1], lines[at] = lines[at], lines[at - 1]
    elif kind == 2:
        return re.sub(r"\bbf16|(?<=x)bf16", chance.choice(["f16", "f32", "f64", "f8E5M2"]), text)
    elif kind == 3:
        pattern, choices = chance.choice(REPLACEMENTS)
        if matches := list(re.finditer(pattern, text)):
            match = chance.choice(matches)
            return text[: match.start()] + chance.choice(choices) + text[match.end() :]
    elif uses := list(re.finditer(VALUE + r"(?![\w:#]| =)", lines[at])):
        use = chance.choice(uses)
        nearby = re.findall(VALUE, " ".join(lines[max(at - 12, 0) : at + 1]))
        lines[at] = lines[at][: use.start()] + chance.choice(nearby) + lines[at][use.end() :]
    return "\n".join(lines)


def phases_of(model: str, options: str) -> Iterator[tuple[str, str]]:
    text = opt(model).stdout
    yield "model", text
    for phase in PHASES:
        done = opt(text, f"--f8-{phase}" + (options if phase == "expand" else ""))
        assert done.returncode == 0, done.stderr
        text = done.stdout
        yield phase, text


def relabel(text: str, phase: str) -> str:
    label = "" if phase == "model" else f'attributes {{f8.phase = "{phase}"}} '
    return re.sub(r"^module (attributes \{.*\} )?", f"module {label}", text, flags=re.MULTILINE)


def check(texts: list[str], name: str) -> int:
    """Runs one pass on all `texts` in one process. Returns how many of them gave a result."""
    done = opt("\n// -----\n".join(texts), "--split-input-file", f"--f8-{name}")
    if done.returncode in (0, 1):
        return len(re.findall(r"^module ", done.stdout, flags=re.MULTILINE))
    for text in texts:
        if (done := opt(text, f"--f8-{name}")).returncode not in (0, 1):
            Path("crash.mlir").write_text(text)
            break
    sys.exit(f"--f8-{name} crashed on {Path('crash.mlir').resolve()}:\n{done.stderr[-3000:]}")


def main() -> None:
    count = int(sys.argv[1])
    listed = opt("", "--help").stdout
    for phase in ("fuse", "horizontal-fusion"):
        PASSES[phase] += [name for name in BACK_ENDS if f"--f8-{name} " in listed]

    results = {name: 0 for names in PASSES.values() for name in names}
    chance = random.Random(count)
    for index, path in enumerate(sys.argv[2:]):
        options = "=order=mx probes=true" if index % 2 else ""
        texts = dict(phases_of(Path(path).read_text(), options))
        for phase, text in texts.items():
            mutants = [mutate(text, chance) for _ in range(count)]
            mutants += [mutate(mutant, chance) for mutant in mutants[: count // 4]]
            # MLIR's own passes, and every other phase's IR under this phase's name.
            mutants += [opt(text, "--canonicalize", "--cse", "--symbol-dce").stdout]
            mutants += [relabel(other, phase) for other in texts.values()]
            for name in PASSES[phase]:
                results[name] += check(sorted(set(mutants) - {text}), name)
    # Otherwise the verifiers have refused nearly every mutant, and the passes are untested.
    assert all(accepted >= min(count // 10, 20) for accepted in results.values()), results


main()
