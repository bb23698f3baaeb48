"""The processor's instructions for low precision, by Linux's names for them."""

from pathlib import Path

INT8 = ("avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")
BFLOAT16 = ("avx512_bf16", "amx_bf16", "bf16")


def present(instructions: tuple[str, ...]) -> list[str]:
    words = set(Path("/proc/cpuinfo").read_text().split())
    return [name for name in instructions if name in words]
