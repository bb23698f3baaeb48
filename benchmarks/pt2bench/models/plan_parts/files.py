"""Keeps what a plan has built, for as long as the model is the same."""

import hashlib
import itertools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


class _Files:
    """A folder for one set of weights and inputs, with a folder in it for each thing built."""

    def __init__(self, model: torch.nn.Module, inputs: str, answer: list[torch.Tensor]) -> None:
        digest = hashlib.sha256(inputs.encode())
        for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
            digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
            digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
        self.answer = answer
        self.has_built = False
        if "__file__" not in globals():  # The plan was run from its text.
            self.move_to_a_temporary_folder()
            return
        plan = Path(__file__).absolute()
        name = digest.hexdigest()[:16]
        # Equal weights may belong to other code, which shows in the answer.
        for number in itertools.count():
            self.folder = plan.with_name(f"{plan.stem}_files") / f"{name}-{number}"
            if not self.folder.exists() or _is_close(answer, self.folder / "answer.pt"):
                break

    def move_to_a_temporary_folder(self) -> None:
        self.temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self.temporary.name, "files")

    def built(self, name: str, build: Callable[[Path], object]) -> Path:
        """Return the named folder. If it is missing, `build` fills it first."""
        if (self.folder / name).exists():
            return self.folder / name
        nearest = next(path for path in [self.folder, *self.folder.parents] if path.exists())
        if not os.access(nearest, os.W_OK):
            self.move_to_a_temporary_folder()
        self.has_built = True
        _made(self.folder, lambda folder: torch.save(self.answer, folder / "answer.pt"))
        return _made(self.folder / name, build)


def _made(folder: Path, fill: Callable[[Path], object]) -> Path:
    """Make a folder whole or not at all, because other processes may be starting too."""
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as temporary:
        partial = Path(temporary, "partial")
        partial.mkdir()
        fill(partial)
        try:
            partial.rename(folder)
        except OSError:
            if not folder.exists():
                raise
    return folder


def _is_close(answer: list[torch.Tensor], file: Path) -> bool:
    if not file.exists():
        return False
    stored: Any = torch.load(file, weights_only=True)
    if [(one.shape, one.dtype) for one in answer] != [(one.shape, one.dtype) for one in stored]:
        return False
    for now, then in zip(answer, stored, strict=True):
        expected = then.double().nan_to_num(0, 0, 0)
        if (now.double().nan_to_num(0, 0, 0) - expected).norm() > 1e-4 * expected.norm():
            return False
    return True
