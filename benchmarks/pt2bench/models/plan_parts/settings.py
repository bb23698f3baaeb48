"""Notices changes to a model, other than to its weights, that an exported program would miss."""

from typing import Any

import torch

_PLAIN = (bool, int, float, str, type(None))


class _Settings:
    """The parts of a model, their hooks, and their plain attributes, such as `training`."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.collections: list[Any] = []
        holders = {}
        for part in model.modules():
            self.collections.append(part._modules)
            if part is not model:  # The model's own hooks run outside its forward.
                self.collections += [part._forward_pre_hooks, part._forward_hooks]
            config = getattr(vars(part).get("config"), "__dict__", {})
            for holder in (vars(part), part._modules, config):
                holders[id(holder)] = holder
        self.sizes = list(map(len, self.collections))

        self.entries = []
        for holder in holders.values():
            for name, value in holder.items():
                if isinstance(value, (*_PLAIN, torch.nn.Module, torch.Tensor)):
                    self.entries.append((holder, name, value))

    def differ(self) -> bool:
        for holder, name, value in self.entries:
            now = holder.get(name)
            if now is value:
                continue
            if type(now) is not type(value) or not isinstance(value, _PLAIN) or now != value:
                return True
        return list(map(len, self.collections)) != self.sizes
