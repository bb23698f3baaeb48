"""Models, batch generators and readers. Each module loads on first use: most import torch."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pt2bench.workloads import bags as bags
    from pt2bench.workloads import draws as draws
    from pt2bench.workloads import embedding_steps as embedding_steps
    from pt2bench.workloads import gauc_oracles as gauc_oracles
    from pt2bench.workloads import gauc_steps as gauc_steps
    from pt2bench.workloads import granularity as granularity
    from pt2bench.workloads import groups as groups
    from pt2bench.workloads import kjt_operations as kjt_operations
    from pt2bench.workloads import kjt_steps as kjt_steps
    from pt2bench.workloads import layout_steps as layout_steps
    from pt2bench.workloads import pipelines as pipelines
    from pt2bench.workloads import sparse_features as sparse_features
    from pt2bench.workloads import triton_builds as triton_builds


def __getattr__(name: str) -> ModuleType:
    if name.startswith("_"):
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.{name}")
