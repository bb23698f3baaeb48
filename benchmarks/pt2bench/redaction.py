"""Makes text and data fit to store or post: no secret, no user's name and no folder."""

import functools
import math
import os
import pwd
import re
from collections.abc import Callable, Iterable
from typing import Any

from pt2bench.credentials import MASK, is_secret, secrets_in_environment, without_secrets

NAME = r"[^\s/\\:'\"(),]++"
# The first branch passes over a web site's own /home/.
HOME = re.compile(
    rf"https?://[^\s/]*+/|(?P<lead>/home/|/Users/|\\Users\\++){NAME}(?: {NAME}(?=[/\\]))?"
)
TILDE = re.compile(r"(?<![\w~])~(?P<name>[A-Za-z_][\w.-]*+)")
ABSOLUTE_PATH = re.compile(
    r"(?:\bfile://|(?<![\w.)\]/~*]))/(?:[^\s/:'\"(),]+(?: [^\s/:'\"(),]+)?/)+[^\s/:'\"(),]*"
)
ACCOUNT = re.compile(r"[a-z][a-z0-9_-]+\.?")
FIELD = re.compile(r"[a-z_]+")
LIBRARY_FOLDER = re.compile(r"/(?:site|dist)-packages/(?=.)")


def redacted(value: Any) -> Any:
    """Return text, or JSON-like data, without secrets and users' names. Folders are kept."""
    known = secrets_in_environment()
    return _cleaned(value, lambda text: _without_users(without_secrets(text, known)))


def scrubbed(value: Any) -> Any:
    """Return text, or JSON-like data, as it is stored: without secrets, names or folders."""
    known = secrets_in_environment()
    return _cleaned(value, lambda text: _scrubbed_text(text, known))


def told_apart(names: Iterable[str]) -> list[str]:
    """Number the repeats among names that differed before they were redacted."""
    counts: dict[str, int] = {}
    distinct = []
    for name in names:
        counts[name] = counts.get(name, 0) + 1
        distinct.append(name if counts[name] == 1 else f"{name} ({counts[name]})")
    return distinct


def _cleaned(value: Any, clean: Callable[[str], str], name: str = "") -> Any:
    """Apply `clean` to all text in a value. `name` is the key under which the value stands."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None  # JSON has no NaN.
    if isinstance(value, str | int) and is_secret(name, str(value)):
        return MASK
    if isinstance(value, str):
        return clean(value)
    if isinstance(value, list | tuple):
        return [_cleaned(item, clean, name) for item in value]
    if isinstance(value, dict):
        # A field keeps its name even where a weak password happens to be the same word.
        names = [str(key) for key in value]
        keys = told_apart(key if FIELD.fullmatch(key) else clean(key) for key in names)
        items = [_cleaned(item, clean, str(key)) for key, item in value.items()]
        return dict(zip(keys, items, strict=True))
    return value


@functools.lru_cache(maxsize=4096)  # A history repeats the same few texts in each run.
def _scrubbed_text(text: str, known: tuple[str, ...]) -> str:
    text = _without_users(without_secrets(text, known))
    return ABSOLUTE_PATH.sub(_short_path, text)


def _short_path(found: re.Match[str]) -> str:
    """Return a path inside an installed library from the library's name on, or else its end."""
    pieces = LIBRARY_FOLDER.split(found[0])
    if len(pieces) > 1:
        return pieces[-1]
    return found[0].rstrip("/").rpartition("/")[2]


def _without_users(text: str) -> str:
    home = os.environ.get("HOME", "").rstrip("/")
    folder_above_home = home.rpartition("/")[0]
    if folder_above_home:  # A home need not be in /home.
        text = re.sub(rf"{re.escape(home)}(?![\w-])", f"/home/{MASK}", text)
    text = HOME.sub(_masked_home, text)
    return TILDE.sub(_masked_tilde, text)


def _masked_home(found: re.Match[str]) -> str:
    return found["lead"] + MASK if found["lead"] else found[0]


def _masked_tilde(found: re.Match[str]) -> str:
    """Mask `~user`, but leave code alone, as in `x[~mask]`, `a & ~b` and `~torch.Tensor`."""
    text = found.string
    name = found["name"]
    is_path = text.startswith("/", found.end())
    in_code = text.endswith(("[", "(", "`", "&", "|", "& ", "| ", "= "), 0, found.start())
    if is_path or _is_an_account(name) or (ACCOUNT.fullmatch(name) and not in_code):
        return "~" + MASK
    return found[0]


@functools.lru_cache(maxsize=256)
def _is_an_account(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except KeyError:
        return False
    return True
