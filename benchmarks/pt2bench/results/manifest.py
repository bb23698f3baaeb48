"""What a run was made on. It holds no secret, host name, user name or absolute path."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

SCHEMA_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Manifest:
    schema_version: int = SCHEMA_VERSION
    created: str
    commit: str | None = None
    dirty: bool = False
    versions: dict[str, str]
    hardware: dict[str, Any]
    hardware_key: str
    device: str
    threads: int
    timer: str
    preset: str
    request: dict[str, Any] = field(default_factory=dict)
    merged_from: list[str] = field(default_factory=list)
    sources: dict[str, str] | None = None
    """By name, the digest of each source file. None in a run of a release that recorded none."""

    def __post_init__(self) -> None:
        datetime.fromisoformat(self.created)  # Raises if the stored date is damaged.

    @property
    def conditions(self) -> dict[str, Any]:
        """What must be equal for times and memory to be compared."""
        return {
            "hardware": self.hardware_key,
            "device": self.device,
            "threads": self.threads,
            "timer": self.timer,
        }

    def changes_since(self, earlier: "Manifest") -> list[str]:
        """Describe how the commit and the libraries have changed since an earlier run."""
        return _differences(earlier._software(), self._software())

    def _software(self) -> dict[str, str]:
        commit = (self.commit or "none")[:8]
        if self.dirty:
            commit += "+edits"
        return {"commit": commit, **self.versions}

    def other_conditions(self, earlier: "Manifest") -> str | None:
        changed = ", ".join(_differences(earlier.conditions, self.conditions))
        return f"measured under different conditions: {changed}" if changed else None


def _differences(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return [
        f"{name} {before.get(name, 'none')} → {after.get(name, 'none')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
