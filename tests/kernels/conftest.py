import pytest

from triton_accesses import watched


@pytest.fixture(autouse=True, scope="module")
def watch_triton_accesses():
    with watched():
        yield
