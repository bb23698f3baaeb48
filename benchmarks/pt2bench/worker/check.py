"""Compares an answer with the reference, element by element."""

from collections.abc import Mapping
from typing import Any

import torch

from pt2bench.answers import DTYPE_TOLERANCE, leaves
from pt2bench.scenario import Normwise

Answer = dict[tuple[str, ...], Any]
Tolerance = float | Mapping[str, float] | None

# A tensor that is zero in theory, such as a key bias's gradient, holds only rounding noise. It is
# judged on this share of the scale of its largest sibling.
SIBLING_SHARE = 1e-2
CHUNK = 1 << 16


def flatten(answer: Any) -> Answer:
    flat: Answer = {}
    for path, leaf in leaves(answer):
        if isinstance(leaf, float):
            leaf = torch.tensor(leaf, dtype=torch.float64)
        flat[path] = leaf.detach().to_dense().cpu() if isinstance(leaf, torch.Tensor) else leaf
    return flat


def typical_sizes(expected: Answer) -> dict[tuple[str, ...], float]:
    """Each float tensor's mean non-zero magnitude: the scale for elements that cancel to near 0."""
    sizes = {}
    for path, leaf in expected.items():
        if _is_inexact(leaf):
            magnitude = leaf.abs().nan_to_num(0.0, 0.0)
            total = float(magnitude.sum(dtype=torch.float64))
            sizes[path] = total / max(1, int(magnitude.count_nonzero()))
    largest: dict[tuple[str, ...], float] = {}
    for path, size in sizes.items():
        largest[path[:1]] = max(size, largest.get(path[:1], 0.0))
    return {path: max(size, SIBLING_SHARE * largest[path[:1]]) for path, size in sizes.items()}


def mismatch(
    actual: Answer, expected: Answer, sizes: Mapping[tuple[str, ...], float], tolerance: Tolerance
) -> str | None:
    """How `actual` first differs, or None if |error| <= tolerance * (|expected| + typical size)."""
    for path in sorted(expected.keys() ^ actual.keys()):
        return f"{_name(path)} is {'missing' if path in expected else 'not in the reference'}"
    for path, want in expected.items():
        got = actual[path]
        if isinstance(got, torch.Tensor) != isinstance(want, torch.Tensor):
            return f"{_name(path)} is a {type(got).__name__}, expected a {type(want).__name__}"
        if not isinstance(want, torch.Tensor):
            problem = None if got == want else f"is {got!r}, expected {want!r}"
        elif got.shape != want.shape:
            problem = f"has shape {list(got.shape)}, expected {list(want.shape)}"
        elif not _is_inexact(want):
            wrong = int((got != want).sum())
            problem = f"differs in {wrong} of {want.numel()} elements" if wrong else None
        else:
            relative = _tolerance(tolerance, path, got, want)
            compare = _normwise_mismatch if isinstance(relative, Normwise) else _numeric_mismatch
            problem = compare(got, want, relative, sizes[path])
        if problem:
            return f"{_name(path)} {problem}"
    return None


def _tolerance(
    given: Tolerance, path: tuple[str, ...], got: torch.Tensor, want: torch.Tensor
) -> float:
    if isinstance(given, Mapping):
        given = given.get(path[0] if path else "")
    if given is not None:
        return given
    # A variant does not earn a looser check by answering in a coarser type than the reference,
    # though a float64 reference stands for a float32 answer.
    coarsest = torch.float32 if got.dtype != want.dtype == torch.float64 else want.dtype
    return DTYPE_TOLERANCE.get(coarsest, DTYPE_TOLERANCE[torch.float32])


def _numeric_mismatch(
    got: torch.Tensor, want: torch.Tensor, tolerance: float, size: float
) -> str | None:
    wide = torch.promote_types(torch.promote_types(got.dtype, want.dtype), torch.float32)
    wrong, worst = 0, (0.0, 0.0, 0.0)
    for got_part, want_part in zip(
        got.flatten().split(CHUNK), want.flatten().split(CHUNK), strict=True
    ):
        a, b = got_part.to(wide), want_part.to(wide)
        error = (a - b).abs()
        if not a.numel() or error.max() <= tolerance * size:  # Nearly always; NaN fails it.
            continue
        bad = ~torch.isclose(a, b, rtol=tolerance, atol=tolerance * size, equal_nan=True)
        if bad.any():
            wrong += int(bad.sum())
            error = error.nan_to_num(torch.inf, torch.inf).where(bad, 0)
            at = int(error.argmax())
            if error[at] > worst[0]:
                worst = (float(error[at]), a[at].item(), b[at].item())
    if not wrong:
        return None
    return (
        f"is off by up to {worst[0]:.3g} (got {worst[1]:.7g}, expected {worst[2]:.7g}) in "
        f"{wrong} of {want.numel()} elements, at a tolerance of {tolerance:g}"
    )


def _normwise_mismatch(
    got: torch.Tensor, want: torch.Tensor, tolerance: float, size: float
) -> str | None:
    """No error above `tolerance` of the largest element, nor above half of it in the 2-norm."""
    finite = want.isfinite()
    if not finite.any():
        return _numeric_mismatch(got, want, tolerance, size)
    scale = want[finite].abs().double()
    if problem := _numeric_mismatch(got, want, tolerance, max(float(scale.max()), size)):
        return problem
    error = (got[finite] - want[finite]).abs().double().norm()
    relative = float(
        error / scale.norm().clamp(min=size * int(scale.count_nonzero()) ** 0.5 + 1e-300)
    )
    if relative > tolerance / 2 and error > tolerance * size:
        return f"is off by {relative:.3g} of its norm, at a tolerance of {tolerance / 2:g}"
    return None


def _is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and (leaf.is_floating_point() or leaf.is_complex())


def _name(path: tuple[str, ...]) -> str:
    return ".".join(path) if path and not path[0].isdigit() else ".".join(("output", *path))
