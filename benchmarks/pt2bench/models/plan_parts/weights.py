"""Notices when weights change after a plan has made constants of them."""

from collections.abc import Callable
from typing import Any

import torch


class _Data:
    """Makes `.data` of a frozen weight act as `.detach()`, whose writes torch counts."""

    def __init__(self) -> None:
        self.original: Any = torch.Tensor.data
        # Another plan may have replaced `.data` already.
        self.earlier = vars(torch.Tensor).get("data", self.original)
        self.watched: dict[int, set[int]] = {}

    def __get__(self, tensor: Any, kind: Any = None) -> Any:
        if tensor is None:
            return self.original
        if any(id(tensor) in tensors for tensors in list(self.watched.values())):
            return tensor.detach()
        return self.earlier.__get__(tensor, kind)

    def __set__(self, tensor: Any, value: Any) -> None:
        self.earlier.__set__(tensor, value)


_DATA = _Data()
torch.Tensor.data = _DATA  # type: ignore


class _Weights:
    """Tells whether the weights that a plan baked in are still the module's."""

    def __init__(self, module: torch.nn.Module, on_change: Callable[[], object]) -> None:
        self.on_change = on_change
        parts = list(module.modules())
        self.parameters = [part._parameters for part in parts if part._parameters]
        self.buffers = [part._buffers for part in parts if part._buffers]
        self.is_frozen = False
        self.parameter_versions: list[Any] = []
        self.buffer_versions: list[Any] = []
        self.writes_buffers: bool | None = None  # Unknown until the first frozen call.
        # A tensor that was made in inference mode does not count its changes.
        tensors = [*module.parameters(), *module.buffers()]
        self.may_change = any(tensor.is_inference() for tensor in tensors)
        self.watch(not self.may_change)

    def __del__(self) -> None:
        self.watch(False)

    def watch(self, wanted: bool) -> None:
        """Start or stop counting the writes that go through `.data`."""
        if not wanted:
            _DATA.watched.pop(id(self), None)
            return
        ids: set[int] = set()
        for holder in self.parameters + self.buffers:
            ids.update(id(tensor) for tensor in holder.values())
        _DATA.watched[id(self)] = ids

    def may_freeze(self) -> bool:
        """Return whether this call may treat the weights as constants."""
        if self.may_change:
            return False
        training = torch.is_grad_enabled()
        if not self.is_frozen:
            self.watch(not training)
            self.parameter_versions = _versions(self.parameters)
            self.buffer_versions = _versions(self.buffers)
            self.is_frozen = not training
            return self.is_frozen
        if training or self.have_changed():
            self.may_change = True  # Never freeze again.
            self.watch(False)
            self.on_change()
            return False
        return True

    def have_changed(self) -> bool:
        if _versions(self.parameters) != self.parameter_versions:
            return True
        return _versions(self.buffers) != self.buffer_versions

    def allow_own_changes(self) -> None:
        """Accept a call's own writes to buffers, which freezing does not bake in."""
        if not self.is_frozen or self.writes_buffers is False:
            return
        versions = _versions(self.buffers)
        if self.writes_buffers is None:
            self.writes_buffers = versions != self.buffer_versions
        self.buffer_versions = versions


def _versions(holders: list[Any]) -> list[Any]:
    return [
        (tensor._version, tensor.data_ptr())
        for holder in holders
        for tensor in holder.values()
        if tensor is not None
    ]
