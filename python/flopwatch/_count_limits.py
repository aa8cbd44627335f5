"""Finds and explains the cases in which a count cannot stand for a real step."""

import pickle
import random
import sys
import traceback
from collections.abc import Iterator

from torch import nn

from ._modules import Spec, describe
from ._torch.fake import op_that_needs_data
from ._torch.modules import is_sharded

_CURE = "profile a real step with flopwatch.Profiler instead"


def _paths_in(spec: Spec, path: str) -> Iterator[tuple[int, str]]:
    yield from ((id(module), path) for module in spec.modules)
    for child in spec.children:
        yield from _paths_in(child, f"{path}.{child.name}")


def _module_that_raised(error: Exception, model: nn.Module) -> str:
    """The innermost module that was running, by its path in a report and its type."""
    (root,) = describe(model)
    paths = dict(reversed(list(_paths_in(root, root.name))))  # A shared module takes its first.
    selves = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    module = next((each for each in reversed(selves) if id(each) in paths), model)
    return f"{paths[id(module)]} ({type(module).__name__})"


def explanation_of(error: Exception, model: nn.Module, replica: nn.Module) -> str | None:
    """Why the replica has raised `error`, or None if the model itself may be at fault."""
    if op := op_that_needs_data(error):
        return (
            "flopwatch.count cannot run this model, whose work depends on its data: "
            f"{_module_that_raised(error, replica)} needs a tensor's values for {op}; {_CURE}"
        )
    if any(map(is_sharded, model.modules())):
        return (
            "flopwatch.count cannot gather the weights that FSDP has sharded; count the model "
            "before sharding it, on the meta device if it is large"
        )
    return None


def host_random_state() -> bytes:
    """The state of Python's and NumPy's global generators, in a form that can be compared."""
    numpy = sys.modules.get("numpy.random")
    return pickle.dumps((random.getstate(), numpy and numpy.get_state()))


def doubts_about(
    replica: nn.Module, random_state: bytes, refusal: Exception | None
) -> Iterator[str]:
    """What may have led a run that succeeded along another path than a real step would take."""
    if host_random_state() != random_state:
        yield (
            "flopwatch.count saw the model draw random numbers from Python or NumPy; if its work "
            f"depends on them, as with a layer drop, the count holds for one draw only, so {_CURE}"
        )
    if refusal:
        yield (
            f"flopwatch.count could not give {_module_that_raised(refusal, replica)} a tensor's "
            f"values for {op_that_needs_data(refusal)}, and the model caught the error; if its "
            f"work depends on them, {_CURE}"
        )
