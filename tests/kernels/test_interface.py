"""What Python says of the C++ core's structures and functions is what the C++ says."""

import ctypes
import re
import subprocess

import pytest

from pt2bench_kernels.native import interface
from pt2bench_kernels.native.build import SOURCES
from pt2bench_kernels.tables import FeatureFields

STRUCTURES = [
    interface.Integers,
    interface.Lookup,
    interface.Rule,
    interface.Layout,
    interface.Groups,
    interface.Heads,
    interface.Attention,
    interface.AttentionGradients,
]


def test_each_field_lies_where_the_cpp_has_it():
    claims = [f"sizeof(Feature) == {8 * len(FeatureFields._fields)}"]
    for number, field in enumerate(FeatureFields._fields):
        claims.append(f"offsetof(Feature, {field}) == {8 * number}")
    for structure in STRUCTURES:
        name = structure.__name__
        claims.append(f"sizeof({name}) == {ctypes.sizeof(structure)}")
        for field, _ in structure._fields_:
            claims.append(f"offsetof({name}, {field}) == {getattr(structure, field).offset}")
    lines = ["#include <cstddef>"]
    lines += [
        f'#include "{file}"'
        for file in ("pooled.h", "layout.cpp", "gauc.cpp", "attention_backward.cpp")
    ]
    lines += [f'static_assert({claim}, "{claim}");' for claim in claims]
    command = ["g++", "-std=c++17", "-fopenmp", "-fsyntax-only", f"-I{SOURCES}", "-x", "c++", "-"]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", interface.PARAMETERS)
def test_each_function_takes_its_parameters_in_the_order_of_the_cpp(name):
    source = "".join(file.read_text() for file in SOURCES.glob("*.cpp"))
    (declared,) = re.findall(rf'extern "C" int64_t {name}\((.*?)\)', source, flags=re.DOTALL)
    in_cpp = [parameter.split()[-1] for parameter in declared.split(",")]
    assert in_cpp == [*interface.PARAMETERS[name], "threads"]
