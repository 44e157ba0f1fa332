"""Every stage with its time limit, and the groups that they form."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_check import correctness, profile, speed
from gpu_check.correctness import SHARDS
from gpu_check.jobs import Job
from gpu_check.machine import Machine


class Entry(NamedTuple):
    plan: Callable[[Machine], list[Job]]
    seconds: int
    """On a machine with 16 cores."""
    at_once: int = 1
    gibibytes: float = 1
    """What each job may take on the host and on the GPU, which can lower `at_once`."""


FIRST = Entry(correctness.devices, 10)
"""Runs before whatever is asked for."""

# Each group ends within 10 minutes. Short stages come early, since later ones get their spare time.
GROUPS = {
    "correctness": [
        Entry(correctness.contract, 20, SHARDS),
        Entry(correctness.record, 20),
        Entry(correctness.trainer, 30, SHARDS),
        Entry(correctness.runtime, 40, SHARDS),
        Entry(correctness.golden, 30, SHARDS),
        Entry(correctness.conformance, 150, SHARDS),
        Entry(correctness.large, 80, SHARDS, gibibytes=4.5),
        Entry(correctness.python, 180),
    ],
    "speed": [
        Entry(speed.kernels, 40, SHARDS, gibibytes=3),
        Entry(speed.casts, 40),
        Entry(speed.gemms, 40),
        Entry(speed.blocks, 40),
        Entry(speed.host, 40),
        Entry(speed.layers, 190),
        Entry(speed.linear, 90),
        Entry(speed.tuning, 70),
    ],
    "profile": [
        Entry(profile.ncu, 160),
        Entry(profile.memcheck, 220, SHARDS),
        Entry(profile.synccheck, 60, SHARDS),
        Entry(profile.racecheck, 110, SHARDS),
    ],
}
UNGROUPED = [
    Entry(speed.heads, 200),
    Entry(speed.experts, 200),
    Entry(speed.torchao, 550),
    Entry(speed.large_runs, 300),
]

STAGES = {
    entry.plan.__name__: entry
    for entries in ([FIRST], *GROUPS.values(), UNGROUPED)
    for entry in entries
}
ALIASES = {
    "bench": ["kernels", "casts", "gemms", "blocks", "tuning"],
    "peers": ["host", "layers", "linear", "experts", "torchao"],
}


def expand(names: list[str]) -> list[Entry]:
    """The stages that the names of stages, groups and aliases stand for, each once."""
    entries = [FIRST]
    for name in names:
        entries += GROUPS.get(name) or [STAGES[stage] for stage in ALIASES.get(name, [name])]
    return list(dict.fromkeys(entries))


def describe() -> str:
    lines = []
    for title, entries in (GROUPS | {"always": [FIRST], "in no group": UNGROUPED}).items():
        lines.append(f"{title}:")
        lines += [f"  {e.plan.__name__:12} {e.seconds:3} s  {e.plan.__doc__}" for e in entries]
    lines += [f"{alias} stands for {', '.join(stages)}." for alias, stages in ALIASES.items()]
    return "\n".join(lines)
