"""The work of the pytest plugin, whose hooks are in the module `pytest_pt2bench`."""
