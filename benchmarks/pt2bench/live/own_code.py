"""Tells the user's own modules from libraries, and rebuilds the user's code in a worker.

A library is imported by name. The user's own code travels by value, because its file may have been
edited since it was imported, and its globals changed. In a worker, each of the user's modules is a
`SentModule`, which holds only what was sent and never reads the file.
"""

import builtins
import functools
import hashlib
import marshal
import re
import site
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from pt2bench.errors import InputError

# These are libraries wherever they lie, as they may when they are installed for editing.
ALWAYS_LIBRARIES = {
    *("pt2bench", "pt2bench_kernels", "cloudpickle", "numpy", "torch", "functorch", "triton"),
    *("fbgemm_gpu", "torchrec", "torchvision", "transformers", "diffusers", "timm"),
}


def package_of(module_name: str) -> str:
    return module_name.partition(".")[0]


def namespace_of(module: ModuleType) -> dict[str, Any]:
    """Return a module's variables, without waking one that loads itself on first use."""
    return object.__getattribute__(module, "__dict__")


def loaded_modules() -> dict[str, ModuleType]:
    modules = list(sys.modules.items())
    return {name: module for name, module in modules if issubclass(type(module), ModuleType)}


def package_files() -> dict[str, str | None]:
    """Return the file from which each package was imported."""
    files = {}
    for name, module in loaded_modules().items():
        if "." not in name:
            file = namespace_of(module).get("__file__")
            files[name] = file if isinstance(file, str) else None
    return files


def own_modules() -> dict[str, ModuleType]:
    """Return the imported modules that are the user's own Python code, by name."""
    libraries = ALWAYS_LIBRARIES | _installed_elsewhere()
    found = {}
    for name, module in loaded_modules().items():
        namespace = namespace_of(module)
        if name == "__main__":
            found[name] = module
        elif package_of(name) in libraries or namespace.get("__name__") != name:
            continue
        elif _has_own_files(namespace):
            found[name] = module
    return found


def _installed_elsewhere() -> set[str]:
    """Return the packages that an installer has put in other folders, as `pip --target` does."""
    packages = set()
    for folder in sys.path:
        if is_installed(f"{folder}/"):
            continue
        for record in Path(folder).glob("*.dist-info/RECORD"):
            packages.update(
                re.findall(r"^(\w+)(?:/|\.py,)", record.read_text("utf-8"), re.MULTILINE)
            )
    return packages


def _has_own_files(namespace: Mapping[str, Any]) -> bool:
    file = namespace.get("__file__")
    if isinstance(file, str):
        return file.endswith(".py") and not is_installed(file)
    folders = list(namespace.get("__path__") or ())  # A package need have no __init__.py.
    return bool(folders) and not any(is_installed(str(folder)) for folder in folders)


@functools.cache
def is_installed(file: str) -> bool:
    """Return whether a file belongs to the standard library or to an installed package."""
    if "-packages/" in file:
        return True
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    return any(file.startswith(f"{folder}/") for folder in folders)


@dataclass(frozen=True)
class ModuleOutline:
    """What a worker knows of one of the user's modules before anything is sent from it."""

    file: str | None
    package: str | None
    path: list[str] | None
    names: frozenset[str]

    @classmethod
    def of(cls, module: ModuleType) -> "ModuleOutline":
        namespace = namespace_of(module)
        path = namespace.get("__path__")
        return cls(
            file=namespace.get("__file__"),
            package=namespace.get("__package__"),
            path=None if path is None else list(path),
            names=frozenset(namespace),
        )


class SentModule(ModuleType):
    """Stands for one of the user's modules in a worker."""

    __slots__ = ("__outline",)

    def __init__(self, name: str, outline: ModuleOutline) -> None:
        super().__init__(name)
        self.__outline = outline
        vars(self).update(__package__=outline.package, __builtins__=vars(builtins))
        if outline.path is not None:
            self.__path__ = outline.path

    def __getattr__(self, name: str) -> Any:
        # It is not among the variables, or the file would be recorded as one that ran.
        if name == "__file__" and self.__outline.file:
            return self.__outline.file
        if name in self.__outline.names and not name.startswith("__"):
            # An AttributeError could be caught, and other code would then run in silence.
            raise InputError(
                f"{self.__name__}.{name} was not sent to the worker, because no code that was "
                "sent spells out its name; refer to it directly, and import modules before the call"
            )
        raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")


_replaced: list[ModuleType] = []


def install(outlines: Mapping[str, ModuleOutline]) -> None:
    """Put a `SentModule` in the place of each of the user's modules."""
    for name, outline in outlines.items():
        if name in sys.modules:
            _replaced.append(sys.modules[name])  # The worker's own __main__ is still running.
        sys.modules[name] = SentModule(name, outline)


def digest_of(code: CodeType) -> str:
    """Return a digest of what the code does, whatever its file and its lines are."""
    constants = []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            constants.append(digest_of(constant))
        elif isinstance(constant, frozenset):
            constants.append(repr(sorted(map(repr, constant))))
        else:
            constants.append(repr(constant))
    text = repr((code.co_code, code.co_names, code.co_freevars, constants))
    return hashlib.sha256(text.encode()).hexdigest()


# The rest is what a pickle calls as it is loaded.


@functools.cache
def code_from(marshalled: bytes) -> CodeType:
    """Return one code object for every build, because Dynamo keeps what it compiled on that."""
    return marshal.loads(marshalled)


def new_function(
    code: CodeType, home: ModuleType | dict[str, Any], closure: tuple[CellType, ...] | None
) -> FunctionType:
    namespace = home if isinstance(home, dict) else vars(home)
    return FunctionType(code, namespace, closure=closure)


def fill_function(function: FunctionType, state: dict[str, Any]) -> None:
    function.__globals__.update(state["globals"])
    for name in state["unset_globals"]:  # An earlier build may have set it.
        function.__globals__.pop(name, None)
    for name, value in state["attributes"].items():
        setattr(function, name, value)
    for decorator in state["decorators"]:
        decorator(function)


def new_cell() -> CellType:
    return CellType()


def fill_cell(cell: CellType, contents: list[Any]) -> None:
    if contents:
        cell.cell_contents = contents[0]


def cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
