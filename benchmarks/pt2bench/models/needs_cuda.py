"""Tells code that cannot run here for lack of CUDA from code that is broken."""

import ast
import re
import traceback

from pt2bench.problem_files import parsed
from pt2bench.scenario import current_device

ADVICE = "it needs CUDA; run it with --device cuda on a machine that has a GPU"
MENTION = re.compile(r"\b(is_)?cuda(_home)?\b|\b(gpu|nvcc|nvidia)\b|active drivers", re.IGNORECASE)
# torch and the usual guards raise these. A NameError on a line about CUDA is only a slip.
KINDS = (AssertionError, RuntimeError, ValueError, OSError, ImportError)


def explains(error: BaseException | None) -> bool:
    """Return whether this run is without CUDA, and the error or its line complains of that."""
    if current_device() == "cuda" or not isinstance(error, KINDS):
        return False
    if MENTION.search(str(error)):
        return True
    # A bare `assert x.is_cuda` has no message.
    frames = traceback.extract_tb(error.__traceback__)
    return not str(error) and bool(MENTION.search(frames[-1].line or ""))


def has_kernels_that_cannot_run(file: str) -> bool:
    """Return whether this run is without CUDA, and the file holds a CUDA or Triton kernel.

    Such a file may fall back on torch's own operators, whose time would pass for the kernel's.
    """
    tree = parsed(file)
    if current_device() == "cuda" or tree is None:
        return False
    return any(_is_a_gpu_kernel(node) for node in ast.walk(tree))


def _is_a_gpu_kernel(node: ast.AST) -> bool:
    if isinstance(node, ast.keyword) and node.arg == "cuda_sources":
        return ast.unparse(node.value) not in ("None", "[]", "''")
    return isinstance(node, ast.Attribute) and ast.unparse(node) == "triton.jit"
