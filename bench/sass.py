"""Follows a warp through a kernel's sm_90 code, to find its instructions and its addresses.

Only integer arithmetic on the arguments and the thread's position is evaluated. Whatever comes from
memory, from another lane or from floating point is unknown. An instruction that is not listed here
is an error, and so is an unknown address.
"""

import operator
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

WORD = 0xFFFFFFFF
# In the bank of constants.
GRID_SIZE, FIRST_ARGUMENT = "c[0x0][0xc]", 0x210
MEMORY = {"LDG", "STG", "REDG", "LDS", "STS"}
UNKNOWN_RESULT = re.compile(r"F\w+|H\w+|MUFU|I2FP?|SHFL|REDUX|VOTEU?")
# A cluster's barriers, and its stores to other blocks' shared memory, which are generic ones.
OF_CLUSTERS = {"CGABAR_ARV", "CGABAR_WAIT", "CGAERRBAR", "ERRBAR", "MEMBAR", "IVALL", "ST"}
NO_RESULT = {"BAR", "BSSY", "BSYNC", "BREAK", "NOP", "WARPSYNC"} | OF_CLUSTERS
REGISTER = re.compile(r"\b(U?R)(\d+)")
PREDICATE = re.compile(r"!?U?P[\dT]")
COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    name.upper(): getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


class Instruction(NamedTuple):
    guard: str
    # Without the U of the uniform datapath, which computes the same.
    name: str
    flags: list[str]
    results: list[str]
    sources: list[str]

    @property
    def width(self) -> int:
        """The bytes that a lane accesses, or gets as its result."""
        widths = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "WIDE": 8, "128": 16}
        return next((widths[flag] for flag in self.flags if flag in widths), 4)

    def written(self) -> list[str]:
        words = 2 if self.name == "CS2R" else max(self.width // 4, 1)
        return [
            above(result, i)
            for result in self.results
            for i in range(words if REGISTER.match(result) else 1)
        ]


class Kernel(NamedTuple):
    code: list[Instruction]
    labels: dict[str, int]
    registers: int
    # With what the system reserves for a block.
    shared_bytes: int


def above(operand: str, count: int = 1) -> str:
    """The register or constant that holds a higher word of the same value."""
    if operand.startswith("c["):
        return f"c[0x0][{int(operand[7:-1], 16) + 4 * count:#x}]"
    if "0x" in operand and count:
        return "-0x1" if operand.startswith("-") else "RZ"
    return REGISTER.sub(lambda match: f"{match[1]}{int(match[2]) + count}", operand)


def signed(value: int, bits: int = 32) -> int:
    return value - (value >> bits - 1 << bits)


def parse_instruction(guard: str, opcode: str, text: str) -> Instruction:
    name, *flags = opcode.replace("CCTL.IVALL", "IVALL").removeprefix("U").split(".")
    operands = [part.strip() for part in text.replace(".reuse", "").split(",") if part.strip()]
    count = 1
    if name in NO_RESULT | {"BRA", "EXIT", "CALL", "STG", "STS", "REDG"}:
        count = 0
    elif name.endswith("SETP") or name in ("PLOP3", "SHFL"):
        count = 2
    elif name == "LOP3":
        count = 2 if PREDICATE.fullmatch(operands[0]) else 1
    else:
        while count < len(operands) and PREDICATE.fullmatch(operands[count]):
            count += 1
    return Instruction(guard or "PT", name, flags, operands[:count], operands[count:])


def parse(listing: str) -> dict[str, Kernel]:
    """Reads what nvdisasm prints."""
    sections = dict(re.findall(r"\.section\s+([\w.]+)(.*?)(?=\.section\s|\Z)", listing, re.S))

    def number(section: str, pattern: str) -> int:
        found = re.search(pattern, sections.get(section, ""), re.S)
        return int(found[1], 0) if found else 0

    kernels = {}
    for symbol in (name[6:] for name in sections if name.startswith(".text.")):
        code: list[Instruction] = []
        labels = {}
        for line in sections[f".text.{symbol}"].splitlines():
            if found := re.match(r"\s+/\*\w+\*/\s+(?:@(\S+) )?([A-Z][\w.]*)(.*);", line):
                code.append(parse_instruction(found[1], found[2], found[3]))
            elif line.endswith(":"):
                labels[f"`({line[:-1]})"] = len(code)
        kernels[symbol] = Kernel(
            code,
            labels,
            number(".nv.info", rf"EIATTR_REGCOUNT[^@]*@\({symbol}\)\s+\S+\s+\.word\s+(\w+)"),
            number(f".nv.shared.{symbol}", r"\.zero\s+(\d+)"),
        )
    return kernels


def look_up(table: int, a: int, b: int, c: int) -> int:
    result = 0
    for row in range(8):
        if table >> row & 1:
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


class Unknown(Exception):
    pass


@dataclass
class Lane:
    # Registers, predicates and constants. Those that are absent are unknown.
    values: dict[str, int]
    next: int = 0

    def read(self, operand: str) -> int:
        """A negation is the complement plus one, so that it carries as the hardware's does."""
        if (value := self.values.get(operand)) is not None:
            return value
        if operand.lstrip("-").startswith("0x"):
            return int(operand, 16) & WORD
        if operand[0] in "-~":
            return (self.read(operand[1:]) ^ WORD) + (operand[0] == "-")
        if operand[0] == "!":
            return 1 - self.read(operand[1:])
        raise Unknown(operand)

    def read_pair(self, operand: str) -> int:
        return self.read(operand) + (self.read(above(operand)) << 32)

    def test(self, predicate: str) -> bool | None:
        try:
            return bool(self.read(predicate))
        except Unknown:
            return None

    def address(self, op: Instruction) -> int:
        terms = next(text for text in op.sources if "[" in text).rpartition("[")[2][:-1].split("+")
        if op.name in ("LDS", "STS"):
            return sum(map(self.read, terms)) & WORD
        return sum(
            int(term, 16) if "0x" in term else self.read_pair(term.removesuffix(".64"))
            for term in terms
        )

    def execute(self, op: Instruction, written: list[str], is_certain: bool) -> None:
        try:
            results: list[int | None] = [*self.evaluate(op)] if is_certain else []
        except Unknown:
            results = []
        for name, value in zip(written, results + [None] * len(written), strict=False):
            if name.endswith(("Z", "T")):
                continue
            if value is None:
                self.values.pop(name, None)
            else:
                self.values[name] = value & WORD

    def decide(self, rule: Callable[..., int], *predicates: bool | None) -> int:
        """Known if it is the same whatever the unknown predicates are."""
        if None not in predicates:
            return rule(*predicates) & 1
        at = predicates.index(None)
        either = {
            self.decide(rule, *predicates[:at], x, *predicates[at + 1 :]) for x in (False, True)
        }
        if len(either) > 1:
            raise Unknown
        return either.pop()

    def compare(self, op: Instruction) -> bool | None:
        try:
            a, b = map(self.read, op.sources[:2])
        except Unknown:
            return None
        if "EX" in op.flags and a == b:
            return self.test(op.sources[3])
        return COMPARISONS[op.flags[0]](*((a, b) if "U32" in op.flags else (signed(a), signed(b))))

    def evaluate(self, op: Instruction) -> list[int]:
        """The values of `op.written()`."""
        name, flags, sources = op.name, op.flags, op.sources
        if name == "HFMA2" and sources[:2] == ["-RZ", "RZ"]:
            halves = [float(text.replace("QNAN", "nan")) for text in reversed(sources[2:])]
            return [int.from_bytes(struct.pack("<2e", *halves), "little")]
        if name in MEMORY or name in NO_RESULT or UNKNOWN_RESULT.fullmatch(name):
            return []
        if name in ("MOV", "S2R", "S2UR", "R2UR", "CS2R", "LDC"):
            return [self.read(above(sources[0], i)) for i in range(len(op.written()))]
        if name == "ISETP":
            join = operator.or_ if "OR" in flags else operator.and_
            join = operator.xor if "XOR" in flags else join
            return [self.decide(join, self.compare(op), self.test(sources[2]))]
        if name == "PLOP3":
            table = self.read(sources[3])
            return [self.decide(lambda *p: look_up(table, *p), *map(self.test, sources[:3]))]
        if name == "SEL":
            return [self.read(sources[1 - self.read(sources[2])])]
        if name == "P2R":
            mask = self.read(sources[2])
            bits = sum(self.read(f"P{i}") << i for i in range(7) if mask >> i & 1)
            return [self.read(sources[1]) & ~mask | bits]

        a, *rest = map(self.read, sources)
        extend = (lambda x: x) if "U32" in flags or "U64" in flags else signed
        if name in ("IADD3", "VIADD"):
            total = a + sum(rest)
            return [total, total >> 32 > 0, total >> 32 > 1]
        if name == "IMAD" and "WIDE" in flags:
            total = extend(a) * extend(rest[0]) % 2**64 + self.read_pair(sources[2]) + sum(rest[2:])
            return [total, total >> 32, total >> 64]
        if name == "IMAD" and "HI" in flags:
            return [extend(a) * extend(rest[0]) + self.read_pair(sources[2]) >> 32]
        if name == "IMAD":
            return [a * rest[0] + sum(rest[1:])]
        if name == "LEA":
            carry = rest.pop() if "X" in flags else 0
            if "HI" in flags:
                pair = signed(a) if "SX32" in flags else rest[1] << 32 | a
                a = pair << rest[-1] >> 32
            else:
                a <<= rest[-1]
            total = (a & WORD) + rest[0] + carry
            return [total, total >> 32]
        if name == "LOP3":
            bits = look_up(rest[2], a, rest[0], rest[1]) & WORD
            return [bits != 0, bits][-len(op.results) :]
        if name == "SHF":
            pair, count = extend(rest[1]) << 32 | a, rest[0]
            count = count % 32 if "W" in flags else min(count, 63 if "64" in flags[1] else 32)
            return [(pair << count if "L" in flags else pair >> count) >> 32 * ("HI" in flags)]
        if name == "PRMT":
            pair = rest[1] << 32 | a
            picks = [rest[0] >> 4 * i & 15 for i in range(4)]
            picked = [(pair >> 8 * (pick & 7) & 255, pick >> 3) for pick in picks]
            return [sum((255 * (x >> 7) if s else x) << 8 * i for i, (x, s) in enumerate(picked))]
        if name in ("VIMNMX", "VIMNMX3", "VIADDMNMX"):
            *values, is_min = [a + rest[0] & WORD, *rest[1:]] if "ADD" in name else [a, *rest]
            return [(min if is_min else max)(map(extend, values))]
        raise NotImplementedError(f"cannot follow {op}")


class Step(NamedTuple):
    op: Instruction
    # For an access to memory, by lane.
    addresses: dict[int, int]


def calls_at_once(kernel: Kernel, start: int) -> bool:
    jumps = (op.name for op in kernel.code[start:] if op.name in ("CALL", "BRA", "EXIT"))
    return next(jumps) == "CALL"


def follow(kernel: Kernel, arguments: list[int], block: int, warp: int) -> Iterator[Step]:
    """Each instruction that a warp of the grid's middle block issues.

    Lanes that have parted wait for the hindmost. Where the data decide, a lane avoids the
    subroutines, which serve rare values of a division or a square root, and skips nothing else.
    """
    values = {"RZ": 0, "URZ": 0, "SRZ": 0, "PT": 1, "UPT": 1, "SR_CgaCtaId": 0}
    values |= {"SR_CTAID.X": block, GRID_SIZE: 2 * block + 1}
    for i, argument in enumerate(arguments):
        low = f"c[0x0][{FIRST_ARGUMENT + 8 * i:#x}]"
        values |= {low: argument & WORD, above(low): argument >> 32}
    lanes = {i: Lane(values | {"SR_TID.X": warp * 32 + i}) for i in range(32)}
    while lanes:
        at = min(lane.next for lane in lanes.values())
        op, addresses = kernel.code[at], {}
        written = op.written()
        for i, lane in [(i, lane) for i, lane in lanes.items() if lane.next == at]:
            lane.next += 1
            runs = lane.test(op.guard)
            if runs is False or "DIV" in op.flags:
                continue
            if op.name == "BRA":
                conditions = [runs, *map(lane.test, op.sources[:-1])]
                if all(conditions) or (False not in conditions and calls_at_once(kernel, at + 1)):
                    lane.next = kernel.labels[op.sources[-1]]
            elif op.name == "EXIT":
                if runs:
                    del lanes[i]
            else:
                if op.name in MEMORY:
                    addresses[i] = lane.address(op)
                lane.execute(op, written, bool(runs))
        yield Step(op, addresses)
