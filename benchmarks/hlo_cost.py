"""A roofline cost model for the kernels of an optimised HLO module.

It ignores the L2 cache, atomics and the cost of sorting, and counts a loop of unknown length once.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

BYTES_PER_SECOND = 2.6e12
FLOP_PER_SECOND = 600e12
LAUNCH_SECONDS = 2.5e-6

ARRAY_TYPE = re.compile(r"\b(pred|[a-z]+\d+)\w*\[([\d,]*)\]")
INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*?)\)(, .*)?$")
COMPUTATION = re.compile(r"(ENTRY )?%?([\w.-]+) .*\{$")
FREE_OPCODES = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "opt-barrier", "partition-id"}
SLICING_OPCODES = {"slice", "dynamic-slice", "gather"}


@dataclass(frozen=True)
class Instruction:
    name: str
    result_type: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def shape(self) -> list[int]:
        return [int(size) for size in ARRAY_TYPE.findall(self.result_type)[0][1].split(",") if size]

    def get_attribute(self, pattern: str) -> str:
        match = re.search(pattern, self.attributes)
        return match[1] if match else ""


@dataclass(frozen=True)
class Kernel:
    name: str
    layer: str  # the Flax module path
    result_type: str
    byte_count: int
    flop_count: int
    launch_count: int

    @property
    def estimated_ms(self) -> float:
        seconds = max(self.byte_count / BYTES_PER_SECOND, self.flop_count / FLOP_PER_SECOND, LAUNCH_SECONDS)
        return 1000 * seconds * self.launch_count


Computation = dict[str, Instruction]


def parse_kernels(hlo_text: str) -> list[Kernel]:
    computations: dict[str, Computation] = {}
    for line in hlo_text.splitlines():
        if header := COMPUTATION.match(line):
            current = computations.setdefault("ENTRY" if header[1] else header[2], {})
        elif match := INSTRUCTION.match(line):
            name, result_type, opcode, operands, attributes = match.groups("")
            current[name] = Instruction(name, result_type, opcode, re.findall(r"%([\w.-]+)", operands), attributes)
    return list(_list_kernels(computations, "ENTRY", 1))


def _list_kernels(computations: dict[str, Computation], name: str, launch_count: int) -> Iterator[Kernel]:
    computation = computations[name]
    for instruction in computation.values():
        callee = instruction.get_attribute(r"(?:calls|body|to_apply)=%([\w.-]+)")
        if instruction.opcode in ("while", "call"):
            trip_count = int(instruction.get_attribute(r'"known_trip_count":\{"n":"(\d+)"') or 1)
            yield from _list_kernels(computations, callee, launch_count * trip_count)
        elif instruction.opcode not in FREE_OPCODES and not instruction.opcode.endswith("-done"):
            is_fusion = instruction.opcode == "fusion"
            body = computations[callee] if is_fusion else computation
            members = list(body.values()) if is_fusion else [instruction]
            inputs = (
                [each for each in members if each.opcode == "parameter"]
                if is_fusion
                else [body[operand] for operand in instruction.operands]
            )
            result_type = re.sub(r", s8\[\d+\]\{0\}\)$", ")", instruction.result_type)  # without cuBLAS's workspace
            yield Kernel(
                instruction.name,
                _find_layer([instruction, *reversed(members)]),
                re.sub(r"\{.*?\}", "", result_type),
                _count_bytes(result_type) + sum(_count_read_bytes(each, members) for each in inputs),
                sum(_count_flop(member, body) for member in members),
                launch_count,
            )


def _count_bytes(result_type: str) -> int:
    return sum(
        int(re.sub(r"\D", "", dtype) or 8) * math.prod(int(size) for size in shape.split(",") if size) // 8
        for dtype, shape in ARRAY_TYPE.findall(result_type)
    )


def _count_read_bytes(operand: Instruction, members: list[Instruction]) -> int:
    """An operand that is only sliced is read in part."""
    size, users = _count_bytes(operand.result_type), [each for each in members if operand.name in each.operands]
    if all(user.opcode in SLICING_OPCODES and user.operands[0] == operand.name for user in users):
        return min(size, sum(_count_bytes(user.result_type) for user in users))
    return size


def _count_flop(instruction: Instruction, computation: Computation) -> int:
    axes = instruction.get_attribute(r'lhs_contracting_dim\w*["=:]+[\[{](.*?)[\]}]')
    if not axes:
        return 0
    left_shape = computation[instruction.operands[0]].shape
    return 2 * math.prod(instruction.shape) * math.prod(left_shape[int(axis)] for axis in re.findall(r"\d+", axes))


def _find_layer(instructions: list[Instruction]) -> str:
    """Return the module path in the first instruction that has metadata, without block numbers or JAX transforms."""
    op_name = next(filter(None, (each.get_attribute(r'op_name="(.*?)[";]') for each in instructions)), "")
    scopes = [scope.partition(".")[0] for scope in op_name.split("/")[:-1] if re.fullmatch(r"[a-z][\w.]*", scope)]
    ignored = {"shard_map", "while", "body", "closed_call", "checkpoint", "rematted_computation"}
    return "/".join(dict.fromkeys(re.sub(r"block\d+", "block", s) for s in scopes if s not in ignored)) or "other"
