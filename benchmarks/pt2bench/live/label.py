"""The layout of a parcel: the folder in scratch space that holds the caller's objects.

It has a label, a pickle for each part, and one file with the bytes of all the tensors.
"""

from dataclasses import dataclass, field

from pt2bench.live.own_code import ModuleOutline

LABEL = "label"
TENSORS = "tensors"
INPUTS = "inputs"
MODEL = "model"
SURROUNDINGS = "surroundings"
"""The part that makes a worker like the caller: settings, operators and patches."""


@dataclass
class Label:
    """What a worker needs before it can load any part."""

    cwd: str
    import_path: list[str]
    variables: dict[str, str | None]
    """The environment variables that may have changed since the fork server started."""
    modules: dict[str, ModuleOutline]
    titles: dict[str, str] = field(default_factory=dict)
    """By part, what a message calls it."""
    inputs_have_own_code: bool = False
    imported_later: list[str] = field(default_factory=list)
    """The libraries that the code holds or imports as it runs."""

    def file_of(self, part: str) -> str:
        return f"part-{list(self.titles).index(part)}"
