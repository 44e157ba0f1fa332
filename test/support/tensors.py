"""Writes and prints safetensors files for lit tests, without any of f8c's code.

usage: tensors.py write FILE NAME=DTYPE:SIZES:VALUES...   (values repeat to fill the shape)
       tensors.py print FILE
"""

import itertools
import json
import math
import struct
import sys
from pathlib import Path

CODES = {"F64": "d", "F32": "f", "F16": "e", "I32": "i", "F8_E4M3": "B", "F8_E5M2": "B"}
CODES |= {"F8_E8M0": "B", "U8": "B", "I64": "q"}


def encode(dtype, value):
    if dtype == "BF16":
        return struct.pack("<f", value)[2:]
    return struct.pack("<" + CODES[dtype], value)


def decode(dtype, data):
    if dtype == "BF16":
        return [struct.unpack("<f", b"\0\0" + data[i : i + 2])[0] for i in range(0, len(data), 2)]
    return [value for (value,) in struct.iter_unpack("<" + CODES[dtype], data)]


def write(path, specs):
    header, data = {}, b""
    for spec in specs:
        name, rest = spec.split("=")
        dtype, sizes, values = rest.split(":")
        shape = json.loads(f"[{sizes}]")
        elements = itertools.islice(itertools.cycle(json.loads(f"[{values}]")), math.prod(shape))
        start, data = len(data), data + b"".join(encode(dtype, value) for value in elements)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def show(path):
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    for name, entry in sorted(json.loads(raw[8:start]).items()):
        if name != "__metadata__":
            values = decode(entry["dtype"], raw[start:][slice(*entry["data_offsets"])])
            print(name, entry["dtype"], entry["shape"], *(f"{value:g}" for value in values))


if sys.argv[1] == "write":
    write(Path(sys.argv[2]), sys.argv[3:])
else:
    show(Path(sys.argv[2]))
