"""Builds a recorded launch for a GPU that need not be present, and reads what it would use."""

import itertools
import re
import subprocess
import tempfile
from dataclasses import dataclass
from typing import Any

import triton
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from pt2bench_kernels.gpu.launch import NVIDIA_OPTIONS, OPTIONS, Arguments, Kernel

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}
AMD_LOAD_BYTES = {"ubyte": 1, "sbyte": 1, "ushort": 2, "sshort": 2, "short": 2, "dword": 4}


@dataclass(frozen=True)
class Build:
    target: str
    """The GPU, as the binary's own assembly names it."""
    registers: int
    spill_bytes: int
    shared_bytes: int
    load_bytes: int | None
    """The narrowest load of a row; None if the kernel loads no rows."""
    barriers: int
    """The barriers inside loops, where a program's warps would wait for each other every time."""


def build(kernel: Kernel, arguments: Arguments, target: str) -> Build:
    amd = TARGETS[target].backend == "hip"
    options = OPTIONS | {"num_warps": arguments.get("num_warps", 4)}
    if not amd:
        options |= NVIDIA_OPTIONS
    compiled = triton.compile(_source(kernel, arguments), target=TARGETS[target], options=options)
    return _read_amd(compiled) if amd else _read_nvidia(compiled)


def _source(kernel: Kernel, arguments: Arguments) -> ASTSource:
    """Specialise as a real launch does: on None, and on addresses that are multiples of 16."""
    signature = {}
    constants = {}
    attributes = {}
    for position, parameter in enumerate(kernel.jitted.params):
        value = arguments[parameter.name]
        if parameter.is_constexpr or value is None:
            signature[parameter.name] = "constexpr"
            constants[parameter.name] = value
            continue
        signature[parameter.name] = parameter.annotation_type or mangle_type(value)
        if isinstance(value, Tensor) and value.data_ptr() % 16 == 0:
            attributes[(position,)] = [["tt.divisibility", 16]]
    return ASTSource(kernel.jitted, signature, constants, attributes)


def _read_nvidia(compiled: Any) -> Build:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as binary:
        binary.write(compiled.asm["cubin"])
        binary.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    loads = _row_loads(r"ld\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s", compiled.asm["ptx"])
    return Build(
        target=_find(r"\.target (sm_\d+)", compiled.asm["ptx"]),
        registers=int(_find(r"REG:(\d+)", usage)),
        spill_bytes=int(_find(r"STACK:(\d+)", usage)) + int(_find(r"LOCAL:(\d+)", usage)),
        shared_bytes=compiled.metadata.shared,
        load_bytes=min((int(count or 1) * int(bits) // 8 for count, bits in loads), default=None),
        barriers=_in_loops(r"\b(?:bar|barrier)(?:\.cta)?\.sync", r"\bbra\S*", compiled.asm["ptx"]),
    )


def _read_amd(compiled: Any) -> Build:
    assembly = compiled.asm["amdgcn"]
    loads = _row_loads(r"(?:global|buffer|flat)_load_([a-z]+?)(?:x(\d))?[\s_]", assembly)
    return Build(
        target=_find(r"amdgcn_target .*(gfx\w+)", assembly),
        registers=int(_find(r"\.vgpr_count:\s+(\d+)", assembly)),
        spill_bytes=int(_find(r"\.private_segment_fixed_size:\s+(\d+)", assembly)),
        shared_bytes=compiled.metadata.shared,
        load_bytes=min(
            (AMD_LOAD_BYTES[kind] * int(count or 1) for kind, count in loads), default=None
        ),
        barriers=_in_loops(r"\bs_barrier", r"\bs_c?branch\w*", assembly),
    )


def _in_loops(pattern: str, jump: str, assembly: str) -> int:
    """Count the matches in those blocks of code that can be reached from themselves."""
    _, *labels_and_code = re.split(r"^([$.]L\w+):", assembly, flags=re.MULTILINE)
    blocks = dict(zip(labels_and_code[::2], labels_and_code[1::2], strict=True))
    leads_to = {}
    for label, code in blocks.items():
        leads_to[label] = set(re.findall(rf"{jump}\s+([$.]L\w+)", code))
    for label, following in itertools.pairwise(blocks):
        always_leaves = re.search(
            r"^\s*(bra\S*|s_branch|ret|s_endpgm)\b", blocks[label], re.MULTILINE
        )
        if not always_leaves:
            leads_to[label].add(following)
    count = 0
    for label, code in blocks.items():
        if label in _reachable(label, leads_to):
            count += len(re.findall(pattern, code))
    return count


def _reachable(start: str, leads_to: dict[str, set[str]]) -> set[str]:
    reached = set()
    waiting = list(leads_to[start])
    while waiting:
        label = waiting.pop()
        if label not in reached:
            reached.add(label)
            waiting.extend(leads_to[label])
    return reached


def _row_loads(pattern: str, assembly: str) -> list[tuple[str, str]]:
    """Return the matches among the instructions whose source location is in rows.py."""
    numbers_of_rows_py = re.findall(r'\.file\s+(\d+)\s.*[/"]rows\.py"', assembly)
    _, *files_and_code = re.split(r"\.loc\s+(\d+)\s", assembly)
    from_rows_py = []
    for file_number, code in zip(files_and_code[::2], files_and_code[1::2], strict=True):
        if file_number in numbers_of_rows_py:
            from_rows_py.append(code)
    return re.findall(pattern, "".join(from_rows_py))


def _find(pattern: str, text: str) -> str:
    found = re.search(pattern, text)
    if found is None:
        raise RuntimeError(f"Triton's output has no match for {pattern}")
    return found[1]
