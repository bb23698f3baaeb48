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

WEIGHTS = '''\
class _Data:
    """Makes `.data` of a frozen weight act as `.detach()`, whose writes torch counts."""

    def __init__(self):
        self.original = torch.Tensor.data
        # Another plan may have replaced `.data` already.
        self.earlier = vars(torch.Tensor).get("data", self.original)
        self.watched = {}

    def __get__(self, tensor, kind=None):
        if tensor is None:
            return self.original
        if any(id(tensor) in tensors for tensors in list(self.watched.values())):
            return tensor.detach()
        return self.earlier.__get__(tensor, kind)

    def __set__(self, tensor, value):
        self.earlier.__set__(tensor, value)


_DATA = torch.Tensor.data = _Data()


class _Weights:
    """Tells whether the weights that freezing baked in are still the module's."""

    def __init__(self, module):
        parts = list(module.modules())
        self.parameters = [part._parameters for part in parts if part._parameters]
        self.buffers = [part._buffers for part in parts if part._buffers]
        self.is_frozen = False
        self.parameter_versions = None
        self.buffer_versions = None
        self.writes_buffers = None  # Unknown until the first frozen call.
        # A tensor that was made in inference mode does not count its changes.
        tensors = [*module.parameters(), *module.buffers()]
        self.may_change = any(tensor.is_inference() for tensor in tensors)
        self.watch(not self.may_change)

    def __del__(self):
        self.watch(False)

    def watch(self, wanted):
        """Start or stop counting the writes that go through `.data`."""
        if not wanted:
            _DATA.watched.pop(id(self), None)
            return
        ids = set()
        for holder in self.parameters + self.buffers:
            ids.update(id(tensor) for tensor in holder.values())
        _DATA.watched[id(self)] = ids

    def may_freeze(self):
        """Return whether this call may treat the weights as constants."""
        if self.may_change:
            return False
        training = torch.is_grad_enabled()
        if not self.is_frozen:
            self.watch(not training)
            self.parameter_versions = _versions(self.parameters)
            self.buffer_versions = _versions(self.buffers)
            self.is_frozen = not training
            return self.is_frozen
        if training or self.have_changed():
            # Drop the code that holds the old weights, and never freeze again.
            self.may_change = True
            self.watch(False)
            torch.compiler.reset()
            return False
        return True

    def have_changed(self):
        if _versions(self.parameters) != self.parameter_versions:
            return True
        return _versions(self.buffers) != self.buffer_versions

    def allow_own_changes(self):
        """Accept a call's own writes to buffers, which freezing does not bake in."""
        if not self.is_frozen or self.writes_buffers is False:
            return
        versions = _versions(self.buffers)
        if self.writes_buffers is None:
            self.writes_buffers = versions != self.buffer_versions
        self.buffer_versions = versions


def _versions(holders):
    return [
        (tensor._version, tensor.data_ptr())
        for holder in holders
        for tensor in holder.values()
        if tensor is not None
    ]'''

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

FREEZING = "torch._inductor.config.freezing"


def compiled_class(settings: Sequence[tuple[str, str]]) -> str:
    """Write `_Compiled`. Each setting is a name in torch's config, and the code for its value."""
    if not settings:
        return COMPILED.format(set_up="", call=PLAIN_CALL)
    freezes = any(name == FREEZING for name, _ in settings)
    set_up = []
    if freezes:
        set_up.append("self.weights = _Weights(module)")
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
