"""Names modules by their paths in the model, with repeated blocks folded into `*`."""

import re
from collections import Counter
from typing import NamedTuple

from torch import nn

Path = tuple[str, ...]
WRAPPED = "_orig_mod"
NOT_MODULES = {"L", "G", "getattr", "slice", "None", "_modules", "__self__", WRAPPED}
# Dynamo's paths start with how its frame reached the model, as in `L['args'][0]`.
MOST_WORDS_BEFORE_A_PATH = 4


class Named(NamedTuple):
    root: int
    path: Path
    folded: str
    """The path as it is shown. A model that is in no other has the name of its class."""
    class_name: str | None
    is_torchs: bool = False
    """Whether its `forward` is one of torch's own."""


class ModuleNames:
    def __init__(self) -> None:
        self._by_id: dict[int, Named] = {}
        self._by_path: dict[tuple[int, Path], Named] = {}
        self._kept_alive: list[nn.Module] = []

    def of(self, module: nn.Module) -> Named:
        """Name a module. Calls go from the outside in, so one that is not known yet is a root."""
        if id(module) not in self._by_id:
            self._add(module, root=id(module), path=(), folded=())
        return self._by_id[id(module)]

    def _add(self, module: nn.Module, root: int, path: Path, folded: Path) -> None:
        children = dict(module.named_children())
        inner = children.get(WRAPPED, module)
        class_name = type(inner).__name__
        is_torchs = getattr(type(inner).forward, "__module__", "").startswith("torch.")
        named = Named(root, path, ".".join(folded) or class_name, class_name, is_torchs)
        self._by_path[root, path] = named
        if id(module) in self._by_id:  # It is shared, and keeps its first name.
            return
        self._by_id[id(module)] = named
        self._kept_alive.append(module)
        if inner is not module:
            self._add(inner, root, path, folded)
            return
        repeated = _repeated_classes(module)
        for name, child in children.items():
            shown = "*" if type(child) in repeated else name
            self._add(child, root, (*path, name), (*folded, shown))

    def in_graph(self, written: str, compiled: Named | None) -> Named | None:
        """Name a module from Dynamo's path to it. `compiled` is the one that called the graph."""
        words = [word for word in re.findall(r"\w+", written) if word not in NOT_MODULES]
        if len(words) < 2:
            return compiled
        for skipped in range(1, min(MOST_WORDS_BEFORE_A_PATH, len(words) - 1) + 1):
            if compiled is not None:
                found = self._by_path.get((compiled.root, (*compiled.path, *words[skipped:])))
                if found is not None:
                    return found
        folded = ["*" if word.isdigit() else word for word in words[1:]]
        return Named(0, tuple(words[1:]), ".".join(folded), None)


def _repeated_classes(module: nn.Module) -> set[type]:
    counts = Counter(type(child) for child in module.children())
    is_collection = isinstance(module, nn.ModuleList | nn.ModuleDict)
    # The Linears of a mixed Sequential are different layers, and not repeats of one.
    is_stack = isinstance(module, nn.Sequential) and len(counts) == 1
    if not (is_collection or is_stack):
        return set()
    return {kind for kind, count in counts.items() if count > 1}
