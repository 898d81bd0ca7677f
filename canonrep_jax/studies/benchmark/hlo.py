"""Count the kernels of a compiled loop, and the memory that they move, from XLA's text of it."""

import math
import re
from typing import NamedTuple

INSTRUCTION = re.compile(
    r"\s*(?:ROOT )?%(?P<name>\S+) = (?P<shape>.*?) (?P<op>[a-z-]+)\((?P<operands>[^)]*)\)(?P<rest>.*)"
)
ARRAY = re.compile(r"(?P<type>pred|[a-z]+(?P<bits>\d+))\[(?P<sizes>[\d,]*)\]")
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}  # these launch nothing
WORKSPACE = "s8"  # the type of the scratch memory that cuBLAS is offered


class Kernel(NamedTuple):
    name: str
    kind: str
    traffic: int  # the bytes of its results and of its operands, each whole even if it reads only a slice
    source: str


def num_bytes(shape: str) -> int:
    """Of an array or a tuple of them.

    >>> num_bytes("(bf16[5,8]{1,0}, pred[3]{0}, f32[], s8[4096]{0})")
    87
    """
    arrays = [array for array in ARRAY.finditer(shape) if array["type"] != WORKSPACE]
    return sum(int(x["bits"] or 8) // 8 * math.prod(map(int, re.findall(r"\d+", x["sizes"]))) for x in arrays)


def _body(text: str, loop: str) -> str:
    (name,) = re.findall(r"body=(%[\w.-]+)", loop)
    return text.partition(f"\n{name} (")[2].partition("\n}\n")[0]


def loop_kernels(text: str) -> tuple[list[Kernel], int | None]:
    """Those of one turn of the program's innermost loop, and its number of turns if the compiler knows that."""
    (loop,) = [loop for loop in re.findall(r" while\(.*", text) if " while(" not in _body(text, loop)]
    turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', loop)
    lines = _body(text, loop).splitlines()
    instructions = [found for line in lines if (found := INSTRUCTION.match(line))]
    size = {each["name"]: num_bytes(each["shape"]) for each in instructions}
    kernels = [
        Kernel(
            name=each["name"],
            kind="cuBLAS" if "cublas" in each["rest"] else each["op"],
            traffic=sum(size[name] for name in {each["name"], *re.findall(r"%([\w.-]+)", each["operands"])}),
            source="".join(re.findall(r'op_name="([^"]*)"', each["rest"])),
        )
        for each in instructions
        if each["op"] not in FREE
    ]
    return kernels, int(turns[1]) if turns else None
