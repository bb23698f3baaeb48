"""Makes torchrec take a subclass of one of its modules for the module itself.

torchrec looks a module up by its exact class, in dicts and lists, and by that class's dotted name.
It skips any other module without a word, even a subclass. Callers bring their own sharders and
mappings, so there is no registry to join. Instead a stand-in equals the original, and has its name.
"""

import abc
import copyreg
import pkgutil
from typing import Any


class StandIn(abc.ABCMeta):
    """The metaclass for `class Ours(Theirs, metaclass=StandIn, original=Theirs)`.

    `is` and `isinstance` still tell the two apart. A subclass of `Ours` equals only itself, so
    torchrec treats it as it treats a subclass of `Theirs`.
    """

    def __new__(
        mcs,
        name: str,
        bases: tuple[type, ...],
        namespace: dict[str, Any],
        original: type | None = None,
        **options: Any,
    ) -> "StandIn":
        if original is not None:
            namespace["_original"] = original
            namespace["_true_name"] = f"{namespace['__module__']}:{name}"
            namespace["__module__"] = original.__module__
        return super().__new__(mcs, name, bases, namespace, **options)

    def __eq__(cls, other: object) -> bool:
        original = vars(cls).get("_original", cls)
        return other is cls or other is original

    def __hash__(cls) -> int:
        original = vars(cls).get("_original", cls)
        return type.__hash__(original)

    # ABCMeta caches these two answers by equality, which would mix up the two classes.
    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(cls, instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(cls, subclass)


def _pickle_class(cls: StandIn) -> Any:
    """Save a stand-in under its true name, since its dotted name leads to the original."""
    true_name = vars(cls).get("_true_name")
    if true_name is None:
        return cls.__qualname__
    return pkgutil.resolve_name, (true_name,)


copyreg.pickle(StandIn, _pickle_class)
