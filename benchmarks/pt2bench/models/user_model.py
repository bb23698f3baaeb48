"""Loads `--model FILE.py:FACTORY`, and finds the parts of a model that can be compiled alone."""

import copy
import importlib
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pt2bench.errors import InputError, located, unknown
from pt2bench.models.outline import Outline
from pt2bench.registry import import_file

LISTS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
CONTRACT = "(module, [inputs, ...]), where each input is a tuple of arguments or a dict of keywords"


def load(spec: str) -> tuple[nn.Module, list[Any]]:
    source, _, name = spec.rpartition(":")
    if source.endswith(".py"):
        module = import_file(source)
    else:
        sys.path.insert(0, str(Path.cwd()))
        try:
            module = importlib.import_module(source)
        except Exception as error:
            raise InputError(f"cannot import {source}: {located(error, None)}") from error
    if not callable(factory := getattr(module, name, None)):
        callables = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{source}: {unknown('factory', name, callables)}")
    code = getattr(factory, "__code__", None)
    place = f"{source}:{code.co_firstlineno}" if code else source
    try:
        made = factory()
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{name}() in {source} raised {located(error, module.__file__)}"
        ) from error
    if problem := _shape_problem(made):
        raise InputError(f"{place}: {name}() must return {CONTRACT}; {problem}")
    inputs = list(made[1])
    if not inputs:
        raise InputError(f"{place}: {name}() returned no inputs")
    for number, given in enumerate(inputs, 1):
        if not isinstance(given, tuple | list | Mapping):
            kind = type(given).__name__
            raise InputError(
                f"{place}: {name}() must return {CONTRACT}; input {number} is a {kind}"
            )
    return made[0], [
        dict(given) if isinstance(given, Mapping) else tuple(given) for given in inputs
    ]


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
        args, kwargs = ((), own) if isinstance(own, Mapping) else (own, {})
        with torch.no_grad():
            model(*args, **kwargs)
    if still_lazy():
        raise InputError(f"no input reaches the lazy {still_lazy()[0]}, so it has no shape")


def outline_of(model: nn.Module, blocks: Iterable[nn.Module]) -> Outline:
    paths = {module: path for path, module in model.named_modules()}
    return Outline(
        kinds={path: type(module).__name__ for module, path in paths.items()},
        blocks=[paths[block] for block in dict.fromkeys(blocks)],
        linears=[path for module, path in paths.items() if _is_linear(module)],
        stock_layers=[
            path
            for module, path in paths.items()
            if type(module).__module__.startswith("torch.")
            and not any(True for _ in module.children())
        ],
        has_convolutions=any(isinstance(module, nn.Conv2d) for module in paths),
    )


def _is_linear(module: nn.Module) -> bool:
    # Hugging Face's GPT-2 has a transposed Linear of its own, which it calls Conv1D.
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"


def find_blocks(model: nn.Module, class_name: str | None = None) -> list[nn.Module]:
    """The outermost modules of the named class, or else the outermost repeated siblings."""
    if class_name is None:
        return _repeated(model, composite=True) or _repeated(model, composite=False)
    if not (blocks := _of_class(model, class_name)):
        classes = {type(module).__name__ for module in list(model.modules())[1:]}
        raise unknown("--block class", class_name, classes)
    return blocks


def _of_class(parent: nn.Module, name: str) -> list[nn.Module]:
    return [
        block
        for child in parent.children()
        for block in ([child] if type(child).__name__ == name else _of_class(child, name))
    ]


def _repeated(parent: nn.Module, composite: bool) -> list[nn.Module]:
    """With `composite`, a block must have parts; without, it may be any class of the user's own."""

    def could_be_block(module: nn.Module) -> bool:
        holds_others = isinstance(module, nn.ModuleList | nn.ModuleDict)
        if holds_others or next(module.parameters(), None) is None:
            return False
        if composite:
            return any(next(part.parameters(), None) is not None for part in module.children())
        return not type(module).__module__.startswith("torch.")

    def kind(module: nn.Module) -> tuple[type, ...]:
        # Two Sequentials are alike only if their parts are.
        return (type(module), *(map(type, module) if isinstance(module, nn.Sequential) else ()))

    def layers_of(stack: nn.Module) -> list[nn.Module]:
        lists = [part for part in stack.children() if isinstance(part, nn.ModuleList)]
        layers = [layer for part in lists for layer in part]
        return (
            layers if len(set(map(kind, layers))) == 1 and all(map(could_be_block, layers)) else []
        )

    alike = Counter(kind(child) for child in parent.children() if could_be_block(child))
    inner = {child: _repeated(child, composite) for child in parent.children()}
    # The stages of a ResNet are stacks of blocks, and so are an encoder and a decoder of one class.
    stacks = {kind(child) for child, own in inner.items() if len(own) > alike[kind(child)]}
    blocks = []
    for child, own in inner.items():
        if alike[kind(child)] < 2:
            blocks += own
        elif not isinstance(parent, LISTS) and (listed := layers_of(child)):
            blocks += listed
        else:
            blocks += own if kind(child) in stacks and own else [child]
    return blocks
