"""Code that is copied into plans' files, where it runs without pt2bench.

`models/plan_assembly.py` joins the modules as text, and leaves out their annotations. So a name
may be defined in only one of them, and each imports others only as `from MODULE import NAME`.
"""
