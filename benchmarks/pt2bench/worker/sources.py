"""Which source files a worker has imported."""

import contextlib
import os
import sys
import zlib
from pathlib import Path

from pt2bench.errors import InputError
from pt2bench.scenario import OTHER_TREE_VARIABLE, SCRATCH_VARIABLE


def source_digests() -> dict[str, int]:
    """Of the imported files that are not an installed library's, to notice an edit in mid-run."""
    libraries = tuple(
        folder + os.sep for folder in (sys.prefix, sys.base_prefix, os.environ[SCRATCH_VARIABLE])
    )
    digests = {}
    for name, module in list(sys.modules.items()):
        file = str(getattr(module, "__dict__", {}).get("__file__"))
        generated = name.startswith("torch.") or "-packages/" in file
        if file.endswith((".py", ".so")) and not (generated or file.startswith(libraries)):
            _refuse_code_from_the_other_tree(name, file)
            with contextlib.suppress(OSError):
                digests[file] = zlib.crc32(Path(file).read_bytes())
    return digests


def _refuse_code_from_the_other_tree(name: str, file: str) -> None:
    """An editable install can make an old commit import today's code, and so equal it."""
    other, _, own = os.environ.get(OTHER_TREE_VARIABLE, "").partition(os.pathsep)
    if other and file.startswith(other + os.sep) and not file.startswith(own + os.sep):
        raise InputError(
            f"module '{name}' was imported from the working tree, not from the side being "
            "measured; import it by a path relative to the repository's root or its src/"
        )
