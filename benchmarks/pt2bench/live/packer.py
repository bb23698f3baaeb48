"""Writes the caller's objects into a parcel, or says which cannot be sent and why."""

import functools
import importlib
import io
import os
import pickle
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pt2bench.errors import InputError, first_lines
from pt2bench.live import blame, own_code, tables
from pt2bench.live.label import LABEL, SURROUNDINGS, TENSORS, Label
from pt2bench.live.own_code import ModuleOutline, namespace_of
from pt2bench.live.patches import Patch
from pt2bench.live.pickler import Call, Contents, Pickler, TensorFile
from pt2bench.live.tables import TableEntry


class Packer:
    """Packs one parcel, in a folder that only the user can read."""

    def __init__(self, folder: Path, variables: Mapping[str, str | None]) -> None:
        folder.mkdir(mode=0o700)
        self.folder = folder
        self.contents = Contents()
        self.own = own_code.own_modules()
        self.label = Label(
            cwd=str(Path.cwd()),
            import_path=[os.fspath(entry) for entry in sys.path],
            variables=dict(variables),
            modules={name: ModuleOutline.of(module) for name, module in self.own.items()},
        )
        self._tensor_file = (folder / TENSORS).open("wb")
        self._tensors = TensorFile(self._tensor_file)

    def close(self) -> None:
        self._tensor_file.close()

    def pack(
        self,
        part: str,
        title: str,
        value: Any,
        shared: Mapping[Any, Any] | None = None,
        name: str = "",
        with_gradients: bool = True,
    ) -> Contents:
        """Write one part, and return what it holds.

        A message calls the part by its `title`, and a variable that holds it by its `name`.
        """
        with self._pickler(part, title, shared, with_gradients) as pickler:
            self._dump(pickler, title, value, path=name)
            self._dump_attributes(pickler, title)
        return pickler.contents

    def seal(self, patches: Sequence[Patch] = (), entries: Sequence[TableEntry] = ()) -> None:
        """Write what makes a worker like the caller, and the label. It may be done again."""
        with self._pickler(SURROUNDINGS, "the caller's settings") as pickler:
            pickler.by_value = {id(patch.value) for patch in patches if patch.is_a_wrapper}
            for patch in patches:
                title = f"the patched {patch.name}"
                owner = Call(patch.find_owner, patch.module, patch.kind)
                self._dump(
                    pickler, title, patch.value, Call(setattr, owner, patch.attribute, patch.value)
                )
                self._dump_attributes(pickler, title)
            for entry in entries:
                value = self._itself_or_a_refusal(entry)
                putting = Call(tables.put, entry.module, entry.path, entry.key, value)
                self._dump(pickler, f"the patched {entry.name}", value, putting)
                self._dump_attributes(pickler, f"the patched {entry.name}")
            if "torch" in sys.modules:
                self._dump_torchs_state(pickler)
            pickler.dump(True)  # A part has at least one pickle before its None.
        self.label.imported_later = sorted(self.contents.modules - self.own.keys())
        (self.folder / LABEL).write_bytes(pickle.dumps(self.label))

    def _itself_or_a_refusal(self, entry: TableEntry) -> Any:
        """Return what to put in a worker's table. Most entries are never used by the call."""
        trial = Pickler(io.BytesIO(), TensorFile(io.BytesIO()), self.own, {}, with_gradients=True)
        try:
            self._dump(trial, f"the patched {entry.name}", entry.value)
        except InputError as error:
            return functools.partial(tables.refuse, str(error))
        return entry.value

    def _dump_torchs_state(self, pickler: Pickler) -> None:
        from pt2bench.environment import torch_operators, torch_settings

        for name, value in torch_settings.current().items():
            self._dump(pickler, f"the setting {name}", value, Call(torch_settings.put, name, value))
            self._dump_attributes(pickler, f"the setting {name}")
        done: set[str] = set()
        while True:  # One operator's code may name another.
            words = self.contents.words | pickler.contents.words
            names = sorted(torch_operators.named_in(words) - done)
            if not names:
                return
            for name in names:
                function, arguments = torch_operators.recipe(name, self.own.keys())
                self._dump(pickler, f"the operator {name}", arguments, Call(function, *arguments))
                self._dump_attributes(pickler, f"the operator {name}")
            done.update(names)

    @contextmanager
    def _pickler(
        self,
        part: str,
        title: str,
        shared: Mapping[Any, Any] | None = None,
        with_gradients: bool = True,
    ) -> Iterator[Pickler]:
        self.label.titles[part] = title
        path = self.folder / self.label.file_of(part)
        with path.open("wb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns of hooks, which are sent all the same.
            pickler = Pickler(file, self._tensors, self.own, shared or {}, with_gradients)
            yield pickler
            pickler.dump(None)
        self._tensor_file.flush()
        self.contents.add(pickler.contents)

    def _dump_attributes(self, pickler: Pickler, title: str) -> None:
        """Send the attributes of the user's modules that the code names, and those that they do."""
        while True:
            attributes = pickler.attributes_to_send()
            if not attributes:
                return
            for module, name in attributes:
                value = namespace_of(module)[name]
                owner = Call(importlib.import_module, module.__name__)
                setting = [Call(setattr, owner, name, value)]
                self._dump(pickler, title, value, setting, path=f"{module.__name__}.{name}")

    def _dump(
        self, pickler: Pickler, title: str, value: Any, wrapped: Any = None, path: str = ""
    ) -> None:
        """Pickle `value`, or else `wrapped`, which holds it. `path` is how the user writes it."""
        try:
            pickler.dump(value if wrapped is None else [wrapped])
        except OSError as error:
            raise InputError(
                f"cannot write {title} to scratch space: {error.strerror}; set TMPDIR to a disk "
                "with more room"
            ) from error
        except Exception as error:
            culprit = pickler.met[-1] if pickler.met else value
            found = blame.path_to(culprit, value, self.own)
            raise InputError(_refusal(title, path, found, culprit, error)) from error


def _refusal(title: str, root: str, path: str | None, culprit: Any, error: Exception) -> str:
    """Word a refusal. `path` leads to the culprit from a variable, or else from `root`."""
    cause = first_lines(error, 1)
    if path is None:
        path = ""
    elif path[:1] in ("", ".", "["):
        path = (root + path).removeprefix(".")
    if not path:
        return f"{title} cannot be sent to a worker ({cause})"
    kind = type(culprit).__name__
    return f"{title} cannot be sent to a worker, because of `{path}`, a {kind} ({cause})"
