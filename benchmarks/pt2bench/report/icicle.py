"""Arranges causes as a tree: by module, then by line. causes.html.jinja draws it."""

from dataclasses import dataclass, field

from pt2bench.causes import Cause, amount_of
from pt2bench.report.causes import Explained, what


@dataclass
class Box:
    name: str
    amount: float = 0
    size: float = 0
    """Its width, in which gains and losses do not cancel."""
    is_known: bool = True
    children: dict[str, "Box"] = field(default_factory=dict)

    @property
    def color(self) -> str:
        if not self.is_known:
            return "unknown"
        return "more" if self.amount >= 0 else "less"

    @property
    def widest_first(self) -> list["Box"]:
        return sorted(self.children.values(), key=lambda box: box.size, reverse=True)


def icicle_of(explained: Explained) -> Box:
    root = Box("")
    for cause in explained.found.causes:
        box = root
        for name in _path_of(cause):
            box = box.children.setdefault(name, Box(name))
            box.amount += amount_of(cause)
            box.size += abs(amount_of(cause))
    rest = explained.found.unexplained
    if rest:
        root.children[""] = Box("unexplained", rest, abs(rest), is_known=False)
    return root


def _path_of(cause: Cause) -> list[str]:
    path: list[str] = []
    for word in cause["module"].split(".") if cause["module"] else []:
        if word == "*" and path:
            path[-1] += ".*"
        else:
            path.append(word)
    if cause["line"]:
        path.append(cause["line"])
    return [*path, ", ".join(filter(None, [what(cause), cause["change"]]))]
