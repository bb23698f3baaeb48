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
        self.torchs_own = torch.Tensor.data
        self.earlier = vars(torch.Tensor).get("data", self.torchs_own)  # Another plan's.
        self.watched = {}

    def __get__(self, tensor, kind=None):
        if tensor is None:
            return self.torchs_own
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
        self.baked = None
        self.writes_buffers = None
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
        holders = self.parameters + self.buffers
        _DATA.watched[id(self)] = {id(x) for holder in holders for x in holder.values()}

    def may_freeze(self):
        if self.may_change:
            return False
        training = torch.is_grad_enabled()
        now = [_versions(self.parameters), _versions(self.buffers)]
        if self.baked is not None and (training or now != self.baked):
            self.may_change = True
            self.watch(False)
            torch.compiler.reset()
            return False
        if self.baked is None:
            self.watch(not training)
        self.baked = None if training else now
        return not training

    def allow_own_changes(self):
        """The buffers that a call writes to are not baked in."""
        if self.baked is None or self.writes_buffers is False:
            return
        now = _versions(self.buffers)
        if self.writes_buffers is None:
            self.writes_buffers = now != self.baked[1]
        self.baked[1] = now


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

# On a subclass: put on each module, a region gives a wrong answer in torch 2.13.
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
    """Each setting is the name of a value in torch's configuration, and the code that gives it."""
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
