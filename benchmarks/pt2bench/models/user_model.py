"""Loads `--model FILE.py:FACTORY`, and finds the parts of a model that can be compiled alone."""

import copy
import importlib
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from pt2bench.errors import InputError, located, unknown
from pt2bench.live import model as live_model
from pt2bench.models.outline import Outline
from pt2bench.registry import LIVE, import_file

LISTS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
CONTRACT = "(module, [inputs, ...]), where each input is a tuple of arguments or a dict of keywords"


def load_function(spec: str, kind: str = "function") -> Callable[..., Any]:
    """Return the user's function that `FILE.py:FUNCTION` or `MODULE:FUNCTION` names."""
    if spec.startswith(LIVE):
        return live_model.function_for(kind)
    source, _, name = spec.rpartition(":")
    module = _import(source)
    function = getattr(module, name, None)
    if not callable(function):
        callables = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{source}: {unknown(kind, name, callables)}")
    return function


def load(spec: str) -> tuple[nn.Module, list[Any]]:
    """Call the user's factory, and return its model and inputs."""
    source, _, name = spec.rpartition(":")
    factory = load_function(spec, "factory")
    code = getattr(factory, "__code__", None)
    place = f"{source}:{code.co_firstlineno}" if code else source

    try:
        made = factory()
    except (Exception, SystemExit) as error:
        if spec.startswith(LIVE):
            raise
        cause = located(error, _import(source).__file__)
        raise InputError(f"{name}() in {source} raised {cause}") from error
    wrong_shape = f"{place}: {name}() must return {CONTRACT}"
    problem = _shape_problem(made)
    if problem:
        raise InputError(f"{wrong_shape}; {problem}")

    model, given_inputs = made
    inputs: list[Any] = []
    for number, given in enumerate(list(given_inputs), 1):
        if isinstance(given, Mapping):
            inputs.append(dict(given))
        elif isinstance(given, tuple | list):
            inputs.append(tuple(given))
        else:
            raise InputError(f"{wrong_shape}; input {number} is a {type(given).__name__}")
    if not inputs:
        raise InputError(f"{place}: {name}() returned no inputs")
    return model, inputs


def _import(source: str) -> ModuleType:
    if source.endswith(".py"):
        return import_file(source)
    sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(source)
    except Exception as error:
        raise InputError(f"cannot import {source}: {located(error, None)}") from error


def _shape_problem(made: Any) -> str | None:
    if not isinstance(made, tuple | list) or len(made) != 2:
        return f"it returned a {type(made).__name__}"
    if not isinstance(made[0], nn.Module):
        return f"the first item is a {type(made[0]).__name__}"
    if not isinstance(made[1], Iterable) or isinstance(made[1], Tensor | Mapping | str):
        return f"the second item is a {type(made[1]).__name__}"
    return None


def initialise_lazy_layers(model: nn.Module, inputs: Iterable[Any]) -> None:
    """Run the model until each lazy layer has seen an input, and so has weights."""

    def still_lazy() -> list[str]:
        tensors = (*model.named_parameters(), *model.named_buffers())
        return [name for name, tensor in tensors if nn.parameter.is_lazy(tensor)]

    for given in inputs:
        if not still_lazy():
            return
        own = copy.deepcopy(given)  # The call may change it.
        with torch.no_grad():
            if isinstance(own, Mapping):
                model(**own)
            else:
                model(*own)
    if still_lazy():
        raise InputError(f"no input reaches the lazy {still_lazy()[0]}, so it has no shape")


def outline_of(model: nn.Module, blocks: Iterable[nn.Module]) -> Outline:
    paths = {module: path for path, module in model.named_modules()}
    return Outline(
        kinds={path: type(module).__name__ for module, path in paths.items()},
        blocks=[paths[block] for block in dict.fromkeys(blocks)],
        linears=[path for module, path in paths.items() if _is_linear(module)],
        stock_layers=[path for module, path in paths.items() if _is_stock_layer(module)],
        convolutions=[path for module, path in paths.items() if isinstance(module, nn.Conv2d)],
        custom_layers=[path for module, path in paths.items() if _is_custom_layer(module)],
    )


def _is_linear(module: nn.Module) -> bool:
    # Hugging Face's GPT-2 has a transposed Linear of its own, which it calls Conv1D.
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"


def _is_custom_layer(module: nn.Module) -> bool:
    stock = (nn.Linear, nn.Conv2d)
    return isinstance(module, stock) and type(module) not in stock


def _is_from_torch(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.")


def _is_stock_layer(module: nn.Module) -> bool:
    return _is_from_torch(module) and not list(module.children())


def _has_parameters(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def find_blocks(model: nn.Module, class_name: str | None = None) -> list[nn.Module]:
    """Find the outermost modules of the named class, or else the outermost repeated siblings."""
    if class_name is None:
        blocks = _repeated(model, composite=True)
        if not blocks:
            blocks = _repeated(model, composite=False)
        return blocks
    blocks = _of_class(model, class_name)
    if not blocks:
        classes = {type(module).__name__ for module in model.modules() if module is not model}
        raise unknown("--block class", class_name, classes)
    return blocks


def _of_class(parent: nn.Module, name: str) -> list[nn.Module]:
    blocks = []
    for child in parent.children():
        if type(child).__name__ == name:
            blocks.append(child)
        else:
            blocks += _of_class(child, name)
    return blocks


def _repeated(parent: nn.Module, composite: bool) -> list[nn.Module]:
    """Find the outermost modules under `parent` that have siblings of their own kind."""
    children = list(parent.children())
    siblings = Counter(_kind(child) for child in children if _could_be_block(child, composite))
    blocks_inside = {child: _repeated(child, composite) for child in children}
    # A child with more blocks inside it than siblings beside it is a stack of blocks, and not one.
    # The stages of a ResNet are stacks, and so are an encoder and a decoder of one class.
    stack_kinds = set()
    for child in children:
        if len(blocks_inside[child]) > siblings[_kind(child)]:
            stack_kinds.add(_kind(child))

    blocks = []
    for child in children:
        if siblings[_kind(child)] < 2:
            blocks += blocks_inside[child]
            continue
        layers = [] if isinstance(parent, LISTS) else _listed_layers(child, composite)
        if layers:
            blocks += layers
        elif _kind(child) in stack_kinds and blocks_inside[child]:
            blocks += blocks_inside[child]
        else:
            blocks.append(child)
    return blocks


def _could_be_block(module: nn.Module, composite: bool) -> bool:
    """Return whether a module has weights in its parts or, unless `composite`, is the user's."""
    if isinstance(module, nn.ModuleList | nn.ModuleDict) or not _has_parameters(module):
        return False
    if composite:
        return any(_has_parameters(part) for part in module.children())
    return not _is_from_torch(module)


def _kind(module: nn.Module) -> tuple[type, ...]:
    """Return what makes two modules alike. Two Sequentials are alike only if their parts are."""
    if isinstance(module, nn.Sequential):
        return (type(module), *(type(part) for part in module))
    return (type(module),)


def _listed_layers(stack: nn.Module, composite: bool) -> list[nn.Module]:
    """Return the layers in a module's own ModuleLists, if they are all blocks of one kind."""
    layers: list[nn.Module] = []
    for part in stack.children():
        if isinstance(part, nn.ModuleList):
            layers += part
    kinds = {_kind(layer) for layer in layers}
    if len(kinds) == 1 and all(_could_be_block(layer, composite) for layer in layers):
        return layers
    return []
