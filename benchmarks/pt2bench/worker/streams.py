"""A case's batches: made once, read back by every worker, and placed on the device."""

import json
import pickle
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from pt2bench import answers, registry
from pt2bench.answers import Place
from pt2bench.worker.passes import save

MAX_TRIED_ON_THE_HOST = 8


def made_once(file: Path, make: Callable[[], Any]) -> Any:
    """Return what the file holds. If there is no file yet, call `make` and store its result."""
    imports = file.with_name(f"{file.name}-imports")
    if file.exists():
        _import_again(json.loads(imports.read_bytes()))
    else:
        made = make()
        imports.write_text(json.dumps({"path": sys.path, "files": registry.imported_files()}))
        try:
            save(made, file)
        except (pickle.PicklingError, AttributeError, TypeError):
            return made  # Each worker then makes it again from the same seed.
    return torch.load(file, weights_only=False)


def _import_again(imports: dict[str, list[str]]) -> None:
    """Repeat the imports of the process that made the stream, whose classes a batch may hold."""
    for file in imports["files"]:
        registry.import_file(file)
    if not set(imports["path"]) <= set(sys.path):
        sys.path[:] = imports["path"]


def move(batches: Sequence[Any], device: str, on_host: Collection[Place]) -> None:
    """Move tensors in place, to reach those in a cache object too."""
    for tensor in to_be_moved(batches, on_host):
        tensor.data = tensor.data.to(device)


def to_be_moved(batches: Sequence[Any], on_host: Collection[Place]) -> list[torch.Tensor]:
    """Return the tensors that belong on the device."""
    staying = set()
    for batch in batches:
        for place, part, _ in answers.walk(batch):
            if isinstance(part, PackedSequence):
                staying.add(id(part.batch_sizes))
            elif place in on_host:
                staying.add(id(part))
    return [tensor for tensor in answers.tensors(batches) if id(tensor) not in staying]


def needed_on_the_host(
    batches: Sequence[Any], runs_with: Callable[[list[Place]], bool]
) -> list[Place] | None:
    """Find inputs, such as a packed sequence's lengths, that the reference runs with only there."""
    suspects = []
    for place, part, _ in answers.walk(batches[0]):
        if isinstance(part, torch.Tensor) and part.dim() <= 1 and not answers.is_inexact(part):
            suspects.append(place)
    choices = [[place] for place in suspects[:MAX_TRIED_ON_THE_HOST]]
    if len(suspects) > 1:
        choices.append(suspects)
    for choice in choices:
        if runs_with(choice):
            return choice
    return None
