"""Follows a step's Python, and puts a mark in the profile each time that it moves on."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import torch

from pt2bench.environment import torch_private
from pt2bench.environment.torch_profiles import Span, set_eval_frame
from pt2bench.worker.profiling.files import Kind, kind_of
from pt2bench.worker.profiling.module_names import ModuleNames, Named

MARK = "pt2bench mark"
RESUMING = re.compile(r"torch_dynamo_resume_in_.*_at_(\d+)")
COMPILED_CALL = "compile_wrapper"
# Dynamo calls each graph through this function, which also serves `torch.compiler.disable`.
WITHOUT_DYNAMO = "_fn"
MODULE_METHODS = ("forward", "_call_impl", "_wrapped_call_impl")
# After so many, a frame is in a hot loop, and the rest of it is charged to the line that it is on.
MOST_LINES_IN_A_FRAME = 20_000
MOST_MARKS = 500_000

Line = tuple[str, int]


@dataclass(eq=False)
class Break:
    """What follows the first graph of a compiled call. It has no line if no graph break does."""

    module: Named | None = None
    line: Line | None = None


class Place(NamedTuple):
    module: Named | None = None
    line: Line | None = None
    in_optimizer: bool = False
    in_wrappers: bool = False
    """Whether it is in the code that the compiler puts around a graph."""
    generated_line: Line | None = None
    after: Break | None = None


class Tracer:
    def __init__(self, names: ModuleNames, generated_files: set[str]) -> None:
        self.places: list[Place] = []
        """Where the step goes on after each mark."""
        self._names = names
        self._generated_files = generated_files
        self._rewritten_codes = torch_private.rewritten_code_ids()
        self._stack = [Place()]
        self._lines_seen = [0]
        self._open_compiled_calls = 0
        self._break: Break | None = None
        self._is_leaving_a_break = False
        torch_private.hide_from_dynamo(self._on_event.__code__)

    @property
    def gave_up(self) -> bool:
        return len(self.places) >= MOST_MARKS

    def follow(self, step: Callable[[Any], object], batch: Any) -> None:
        sys.settrace(self._on_event)
        try:
            step(batch)
        finally:
            sys.settrace(None)

    def _on_event(self, frame: FrameType, event: str, _: Any) -> Any:
        # The mark covers this function, so that its time is nobody's.
        with Span(MARK):
            dynamo = set_eval_frame(None)
            if event == "call":
                self._enter(frame)
            elif event == "line":
                self._move(frame)
            elif event == "return":
                self._leave(frame)
            self.places.append(self._stack[-1]._replace(after=self._break))
            if self.gave_up:
                sys.settrace(None)
            set_eval_frame(dynamo)
        return self._on_event

    def _enter(self, frame: FrameType) -> None:
        code = frame.f_code
        place = self._stack[-1]
        is_generated = code.co_filename in self._generated_files
        kind = Kind.COMPILER if is_generated else kind_of(code.co_filename)
        is_rewritten = id(code) in self._rewritten_codes
        frame.f_trace_lines = is_generated or kind is Kind.MEASURED

        owner = frame.f_locals.get("self") if "self" in _variables(frame) else None
        runs_a_module = kind is Kind.MEASURED or code.co_name in MODULE_METHODS
        if _is_a(owner, torch.optim.Optimizer):
            place = place._replace(in_optimizer=True)
        elif runs_a_module and _is_a(owner, torch.nn.Module) and not _is_a_graph(owner, place):
            place = place._replace(module=self._names.of(owner))  # type: ignore[arg-type]

        if is_rewritten or (kind is Kind.COMPILER and code.co_name != WITHOUT_DYNAMO):
            place = place._replace(in_wrappers=True)
        elif kind is Kind.MEASURED or (code.co_name == "forward" and _is_eager(owner)):
            place = place._replace(in_wrappers=False, generated_line=None)
        if kind is Kind.MEASURED:
            place = place._replace(line=(code.co_filename, frame.f_lineno or code.co_firstlineno))
        self._stack.append(place)
        self._lines_seen.append(0)

        if kind is Kind.COMPILER and code.co_name == COMPILED_CALL:
            self._open_compiled_calls += 1
        resuming = RESUMING.fullmatch(code.co_name)
        if resuming:
            self._resume(place.module, (code.co_filename, int(resuming[1])))

    def _resume(self, module: Named | None, line: Line) -> None:
        """Note a graph break. One in a callee makes each caller resume too, as it returns."""
        if not self._is_leaving_a_break:
            if self._break is None or self._break.line is not None:
                self._break = Break()
            self._break.module = module
            self._break.line = line
        self._is_leaving_a_break = False

    def _move(self, frame: FrameType) -> None:
        if frame.f_lineno is None:
            return
        line = (frame.f_code.co_filename, frame.f_lineno)
        if line[0] in self._generated_files:
            self._stack[-1] = self._stack[-1]._replace(generated_line=line)
            return
        self._stack[-1] = self._stack[-1]._replace(line=line)
        self._lines_seen[-1] += 1
        if self._lines_seen[-1] > MOST_LINES_IN_A_FRAME:
            frame.f_trace_lines = False

    def _leave(self, frame: FrameType) -> None:
        self._stack.pop()
        self._lines_seen.pop()
        name = frame.f_code.co_name
        if RESUMING.fullmatch(name):
            self._is_leaving_a_break = True
        if not self._open_compiled_calls or kind_of(frame.f_code.co_filename) is not Kind.COMPILER:
            return
        if name == WITHOUT_DYNAMO:
            self._break = self._break or Break()
            self._is_leaving_a_break = False
        elif name == COMPILED_CALL:
            self._open_compiled_calls -= 1
            if not self._open_compiled_calls:
                self._break = None
                self._is_leaving_a_break = False


def _variables(frame: FrameType) -> tuple[str, ...]:
    # A module that is still being made has no children to ask for.
    return () if frame.f_code.co_name in ("__init__", "__new__") else frame.f_code.co_varnames


def _is_a(value: object, kind: type) -> bool:
    """Unlike `isinstance`, this runs none of the value's own code."""
    return issubclass(type(value), kind)


def _is_eager(owner: object) -> bool:
    return _is_a(owner, torch.nn.Module) and not _is_a(owner, torch.fx.GraphModule)


def _is_a_graph(module: object, caller: Place) -> bool:
    """Return whether it is a module that the compiler made, and so no part of the model."""
    return caller.in_wrappers and _is_a(module, torch.fx.GraphModule)
