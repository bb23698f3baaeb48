"""The classes and functions that a plan's file carries, as text."""

from collections.abc import Sequence

COMPILED = '''\
class _Compiled:
    """A module's compiled forward."""

    def __init__(self, module):
        if hasattr(module.forward, "eager"):
            torch.compiler.reset()  # An earlier plan may have baked older weights in.
        self.eager = getattr(module.forward, "eager", module.forward)
        self.__wrapped__ = _compile(self.eager)
{set_up}
    def __reduce__(self):
        # A copied or saved model runs eagerly, and so on its own weights.
        return self.eager.__reduce__()

    def __call__(self, /, *args, **kwargs):
{call}'''

PLAIN_CALL = "        return self.__wrapped__(*args, **kwargs)"

STEP_MARK = '''\
class _Marked:
    """Tells CUDA graphs that a step begins. Otherwise torch guesses, and may skip them."""

    def __init__(self, forward):
        self.__wrapped__ = forward
        self.eager = getattr(forward, "eager", forward)

    def __reduce__(self):
        return self.eager.__reduce__()

    def __call__(self, /, *args, **kwargs):
        torch.compiler.cudagraph_mark_step_begin()
        return self.__wrapped__(*args, **kwargs)'''

# The region goes on a subclass: on each module, it gives a wrong answer in torch 2.13.
NESTED = """\
def _nested(kind, made):
    class Nested(kind):
        forward = torch.compiler.nested_compile_region(kind.forward)

        def __reduce_ex__(self, protocol):
            # A copied or saved block is of its own class again.
            return object.__new__, (kind,), self.__getstate__()

    return made.setdefault(kind, Nested)"""

OPTIMIZER = """\
def compile_optimizer(optimizer):
    compiled = torch.compile({arguments})

    def step(self, *args, **kwargs):
        return compiled(*args, **kwargs)

    # A scheduler needs a method, and looks for its own mark on it.
    if hasattr(optimizer.step, "_wrapped_by_lr_sched"):
        step._wrapped_by_lr_sched = True
    optimizer.step = step.__get__(optimizer)
    return optimizer"""

IMPLEMENTATION = """\
def compile_optimizer(optimizer):
    for settings in [optimizer.defaults, *optimizer.param_groups]:
        settings.update(fused={fused}, foreach={foreach})
    return optimizer"""

FREEZING = "torch._inductor.config.freezing"


def compiled_class(settings: Sequence[tuple[str, str]]) -> str:
    """Write `_Compiled`. Each setting is a name in torch's config, and the code for its value."""
    if not settings:
        return COMPILED.format(set_up="", call=PLAIN_CALL)
    freezes = any(name == FREEZING for name, _ in settings)
    set_up = []
    if freezes:
        set_up.append("# A reset drops the code that holds the old weights.")
        set_up.append("self.weights = _Weights(module, on_change=torch.compiler.reset)")
    call = ["# torch reads these as it traces. Set for this call alone, they spare other models."]
    restoring = []
    for name, value in settings:
        usual = f"self.usual_{name.rpartition('.')[2]}"
        set_up.append(f"{usual} = {name}")
        call.append(f"{name} = {value}")
        restoring.append(f"    {name} = {usual}")
    if freezes:
        restoring.append("    self.weights.allow_own_changes()")
    call += ["try:", "    return self.__wrapped__(*args, **kwargs)", "finally:", *restoring]
    return COMPILED.format(set_up=_in_a_method(set_up) + "\n", call=_in_a_method(call))


def _in_a_method(lines: Sequence[str]) -> str:
    return "\n".join(f"        {line}" for line in lines)
