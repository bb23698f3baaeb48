"""Pickles the caller's objects so that a worker's copies behave as they do.

It extends cloudpickle, which alone would send the user's modules by name, part the functions of a
module from its globals, and drop the names of files.
"""

import dis
import functools
import hashlib
import importlib
import importlib.util
import marshal
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
)
from typing import IO, Any

import cloudpickle

from pt2bench.environment import triton_objects
from pt2bench.live import arrays, own_code
from pt2bench.live.own_code import namespace_of

FUNCTION_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__annotations__"),
)
# Paths, addresses, and the random names that cloudpickle gives to classes.
ACCIDENTAL = re.compile(r"^/|0x[0-9a-f]{8}|^[0-9a-f]{32}$")
NAMED = (type, FunctionType, BuiltinFunctionType, MethodDescriptorType)
LRU_CACHE = type(functools.cache(len))


class Call:
    """Pickles as a call, which is made when the pickle is loaded."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function = function
        self.arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


@dataclass
class Contents:
    """What a pickler has met."""

    words: set[str] = field(default_factory=set)
    """Every string, and every name in the code. Any may be the name of an attribute."""
    code: dict[CodeType, str] = field(default_factory=dict)
    """The user's code, with the name of its module."""
    modules: set[str] = field(default_factory=set)
    """The modules that the user's code holds or imports."""
    homes: set[str] = field(default_factory=set)
    """The modules of the functions and classes that go by name."""
    names: set[str] = field(default_factory=set)
    """Those of all the functions and classes."""
    backends: set[str] = field(default_factory=set)
    """Those of the compiled functions and modules."""
    devices: set[str] = field(default_factory=set)
    has_own_classes: bool = False
    has_strided_arrays: bool = False
    numbers: list[float] = field(default_factory=list)
    """In order. They include the shapes of tensors, but not their values."""

    def add(self, other: "Contents") -> None:
        for name in ("words", "code", "modules", "homes", "backends", "devices"):
            getattr(self, name).update(getattr(other, name))

    def digest(self) -> str:
        """Return a short digest of the code, names and numbers, which another process repeats."""
        words = sorted(word for word in self.words if not ACCIDENTAL.search(word))
        numbers = [number for number in self.numbers if not _may_be_an_address(number)]
        code = sorted(own_code.digest_of(one) for one in self.code)
        text = ascii((words, numbers, code, sorted(self.names), sorted(self.backends)))
        return hashlib.sha256(text.encode()).hexdigest()[:8]


def _may_be_an_address(number: float) -> bool:
    return isinstance(number, int) and number > 2**32


class TensorFile:
    """Holds the bytes of each storage once, however many parts use it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._offsets: dict[int, int] = {}
        self._kept: list[Any] = []  # Or a later storage could get the identity of an earlier one.

    def offset_of(self, storage: Any) -> int:
        from pt2bench.environment import torch_objects

        identity = torch_objects.identity_of(storage)
        if identity not in self._offsets:
            self._offsets[identity] = self._file.tell()
            self._kept.append(storage)
            torch_objects.write_storage(storage, self._file)
            self._file.write(b"\0")  # So that an empty storage has an offset of its own.
        return self._offsets[identity]


class Pickler(cloudpickle.Pickler):
    def __init__(
        self,
        file: IO[bytes],
        tensors: TensorFile,
        own: Mapping[str, ModuleType],
        shared: Mapping[Any, Any],
        with_gradients: bool,
    ) -> None:
        """`shared` has objects that the worker will supply as it loads, under the same keys."""
        super().__init__(file)
        self.contents = Contents()
        self.by_value: set[int] = set()
        """The ids of library functions that a worker would not find under their names."""
        self.met: list[Any] = []
        """The objects so far, other than plain data and containers."""
        self._tensors = tensors
        self._own = own
        self._with_gradients = with_gradients
        self._shared = {id(one): key for key, one in shared.items()}
        self._loose_namespaces: dict[int, dict[str, Any]] = {}
        self._sent_attributes: set[tuple[str, str]] = set()
        self._torch: Any = None
        self._shared_storages: dict[int, Any] = {}
        if "torch" in sys.modules:  # Otherwise there is nothing of torch's to send.
            self._torch = importlib.import_module("pt2bench.environment.torch_objects")
            self._shared_storages = self._torch.keys_by_storage(shared)

    def attributes_to_send(self) -> list[tuple[ModuleType, str]]:
        """Return the attributes of the user's modules that are named, but not yet sent."""
        found = []
        for module_name in sorted(self.contents.modules & self._own.keys()):
            module = self._own[module_name]
            for name in sorted(namespace_of(module).keys() & self.contents.words):
                is_pythons = name.startswith("__") and name not in ("__version__", "__getattr__")
                if not is_pythons and (module_name, name) not in self._sent_attributes:
                    self._sent_attributes.add((module_name, name))
                    found.append((module, name))
        return found

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:
            self.contents.words.add(value)
            return None
        if type(value) in (bool, int, float):
            self.contents.numbers.append(value)
            return None
        if id(value) in self._shared:
            return ("shared", self._shared[id(value)])
        if self._torch is None or not self._torch.is_storage(value):
            return None
        storage, dtype = self._torch.untyped(value)
        self.contents.devices.add(storage.device.type)
        key = self._shared_storages.get(self._torch.identity_of(storage))
        if key is not None:
            return ("shared storage", key, dtype)
        offset = self._tensors.offset_of(storage)
        return ("storage", offset, storage.nbytes(), str(storage.device), dtype)

    def reducer_override(self, value: Any) -> Any:
        self.met.append(value)
        kind = type(value)
        if issubclass(kind, NAMED):
            self.contents.names.add(value.__qualname__)
        if self._torch is not None:
            self.contents.backends.update(self._torch.backends_of(value))
            reduced = self._torch.reduce(value, self._with_gradients)
            if reduced is not None:
                return reduced
        if kind is FunctionType:
            return self._reduce_function(value)
        if issubclass(kind, type):
            return self._reduce_class(value)
        if issubclass(kind, ModuleType):
            return self._reduce_module(value)
        if arrays.is_strided(value):
            self.contents.has_strided_arrays = True
            return arrays.reduce(value)
        if kind is CodeType:
            return own_code.code_from, (marshal.dumps(value),)
        if kind is CellType:  # Two closures may share one.
            return own_code.new_cell, (), _held_by(value), None, None, own_code.fill_cell
        if kind is LRU_CACHE and not self._goes_by_name(value):
            return own_code.cached, (value.__wrapped__, value.cache_parameters())
        if kind is functools.cached_property:
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        return triton_objects.reduce(value, self._own) or NotImplemented

    def _reduce_module(self, module: ModuleType) -> Any:
        if sys.modules.get(module.__name__) is not module:
            return NotImplemented  # cloudpickle sends all of it.
        self.contents.modules.add(module.__name__)
        return importlib.import_module, (module.__name__,)

    def _reduce_class(self, kind: type) -> Any:
        module = self._own.get(kind.__module__)
        if module is not None:
            self.contents.has_own_classes = True
        if module is None or module.__name__ in cloudpickle.list_registry_pickle_by_value():
            self.contents.homes.add(kind.__module__)
            return super().reducer_override(kind)
        cloudpickle.register_pickle_by_value(module)
        try:
            return super().reducer_override(kind)
        finally:
            cloudpickle.unregister_pickle_by_value(module)

    def _goes_by_name(self, function: Any) -> bool:
        """Return whether a worker finds this very function in a library, under its name."""
        if function.__module__ in self._own or id(function) in self.by_value:
            return False
        found = sys.modules.get(function.__module__)
        for name in function.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is function

    def _reduce_function(self, function: FunctionType) -> Any:
        namespace = function.__globals__
        module_name = str(namespace.get("__name__"))
        is_in_a_module = getattr(sys.modules.get(module_name), "__dict__", None) is namespace
        is_library_code = is_in_a_module and module_name not in self._own
        if module_name not in self._own and self._goes_by_name(function):
            self.contents.homes.add(function.__module__)
            return NotImplemented

        home: Any = Call(importlib.import_module, module_name)
        if not is_in_a_module:  # It came from `exec`, or its module was dropped.
            basics = {"__name__": module_name}
            home = self._loose_namespaces.setdefault(id(namespace), basics)
        used = {}
        unset = []
        if not is_library_code:
            self._read(function.__code__, namespace)
            used = globals_of(function)
            unset = [name for name in _global_names(function.__code__) if name not in used]
        attributes = {name: getattr(function, name) for name in FUNCTION_ATTRIBUTES}
        state = {
            "globals": used,
            "unset_globals": unset,
            "attributes": attributes | vars(function),
            "submodules": [] if is_library_code else self._submodules_named_in(function),
            "decorators": [] if self._torch is None else self._torch.compiler_marks(function),
        }
        arguments = (function.__code__, home, function.__closure__)
        return own_code.new_function, arguments, state, None, None, own_code.fill_function

    def _read(self, code: CodeType, namespace: dict[str, Any]) -> None:
        """Note the names in the user's code, and the modules that it imports as it runs."""
        self.contents.code[code] = str(namespace.get("__name__"))
        for inner in _with_inner_code(code):
            self.contents.words.update(inner.co_names)
            self.contents.words.update(_strings_in(inner.co_consts))
            if "globals" in inner.co_names:  # Any string may then name a global.
                self.contents.modules.add(str(namespace.get("__name__")))
            for name in _imported_by(inner, namespace.get("__package__")):
                if name in sys.modules:
                    self.contents.modules.add(name)

    def _submodules_named_in(self, function: FunctionType) -> list[ModuleType]:
        """Return each `b` of an `a.b` in the code, since importing `a` may not import it."""
        names = {name for code in _with_inner_code(function.__code__) for name in code.co_names}
        held = list(globals_of(function).values())
        for cell in function.__closure__ or ():
            held += _held_by(cell)
        parents = [one.__name__ for one in held if issubclass(type(one), ModuleType)]
        found = []
        while parents:
            parent = parents.pop()
            for name in sorted(names):
                if sys.modules.get(f"{parent}.{name}") is not None:
                    parents.append(f"{parent}.{name}")
                    found.append(sys.modules[f"{parent}.{name}"])
        return found


def globals_of(function: FunctionType) -> dict[str, Any]:
    """Return the globals that a function reads or writes."""
    namespace = function.__globals__
    names = _global_names(function.__code__)
    return {name: namespace[name] for name in names if name in namespace}


@functools.lru_cache(maxsize=4096)
def _global_names(code: CodeType) -> list[str]:
    names = []
    for inner in _with_inner_code(code):
        for instruction in dis.get_instructions(inner):
            if instruction.opname.endswith("_GLOBAL") or instruction.opname == "LOAD_NAME":
                names.append(instruction.argval)
    return names


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner_code(constant)


def _strings_in(constants: Any) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _strings_in(constant)


def _imported_by(code: CodeType, package: str | None) -> Iterator[str]:
    """Yield the name of each module that an `import` in the code may reach."""
    if dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:
        return
    instructions = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
    for position, instruction in enumerate(instructions):
        if instruction.opname != "IMPORT_NAME":
            continue
        level = instructions[position - 2].argval
        members = instructions[position - 1].argval or ()
        if level and not package:
            continue  # It fails for the caller too.
        name = importlib.util.resolve_name("." * level + instruction.argval, package)
        yield from (f"{name}.{member}" for member in members)
        while name:
            yield name
            name = name.rpartition(".")[0]


def _held_by(cell: CellType) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:  # The variable has no value yet.
        return []
