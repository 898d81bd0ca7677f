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


def _loops(body: str) -> list[str]:
    return re.findall(r" while\(.*", body)


def _turns(loop: str) -> int | None:
    found = re.search(r'"known_trip_count":\{"n":"(\d+)"', loop)
    return int(found[1]) if found else None


def _kernels(text: str, body: str) -> list[Kernel]:
    """A loop within it, such as Muon's iteration, counts once for each of its turns."""
    instructions = [found for line in body.splitlines() if (found := INSTRUCTION.match(line))]
    size = {each["name"]: num_bytes(each["shape"]) for each in instructions}
    own = [
        Kernel(
            name=each["name"],
            kind="cuBLAS" if "cublas" in each["rest"] else each["op"],
            traffic=sum(size[name] for name in {each["name"], *re.findall(r"%([\w.-]+)", each["operands"])}),
            source="".join(re.findall(r'op_name="([^"]*)"', each["rest"])),
        )
        for each in instructions
        if each["op"] not in (*FREE, "while")
    ]
    for loop in _loops(body):
        own += _kernels(text, _body(text, loop)) * (_turns(loop) or 1)
    return own


def loop_kernels(text: str) -> tuple[list[Kernel], int | None]:
    """Those of one training step, and the steps in a block if the compiler knows their number."""
    (blocks,) = _loops(text.partition("\nENTRY ")[2].partition("\n}\n")[0])
    (steps,) = _loops(_body(text, blocks))
    return _kernels(text, _body(text, steps)), _turns(steps)
