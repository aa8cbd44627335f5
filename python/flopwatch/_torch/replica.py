"""Copies a model and its inputs onto fake tensors, so that running them touches nothing real."""

import copy
import dataclasses
import functools
import types
from collections import OrderedDict, UserDict
from typing import Any

import torch
from torch import nn

from .fake import FakeMode, Outline, is_plain
from .modules import is_checkpoint_wrapper, unwrap
from .values import KnownValues

# The hooks that these modules define are part of the model.
_MODEL_HOOKS = (
    "torch.distributed.tensor.",  # Tensor parallelism.
    "torch.nn.utils.",  # Weight norm, spectral norm and pruning.
    "transformers.modeling_utils",  # `enable_input_require_grads`, which lengthens backward.
    "transformers.utils.output_capturing",  # A model adds these in its first forward.
)


@functools.cache
def _hook_tables() -> list[str]:
    return [name for name in vars(nn.Module()) if "hooks" in name]


def _hooks_for_replica(module: nn.Module) -> dict[str, Any]:
    """The user's hooks would be handed fake tensors, and FSDP's would move real ones."""
    hooks = {**module._forward_pre_hooks, **module._forward_hooks}
    kept = {
        key
        for key, hook in hooks.items()
        if str(getattr(hook, "__module__", "")).startswith(_MODEL_HOOKS)
    }
    return {
        name: OrderedDict(item for item in getattr(module, name, {}).items() if item[0] in kept)
        for name in _hook_tables()
    }


def _is_record(value: object) -> bool:
    # A model appends to the key-value cache that it is given.
    is_cache = any(kind.__module__ == "transformers.cache_utils" for kind in type(value).__mro__)
    return is_cache or dataclasses.is_dataclass(value) or isinstance(value, UserDict)


class Replicator:
    """Copies modules, tensors and the containers around them. Anything else is shared."""

    def __init__(self, mode: FakeMode, values: KnownValues, meta_becomes: torch.device) -> None:
        self._mode = mode
        self._values = values
        self._meta_becomes = meta_becomes
        self._copies: dict[int, tuple[object, object]] = {}  # The original keeps its id in use.

    def copy(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        if isinstance(value, torch.Tensor):
            return self._remember(value, self._fake(value))
        if isinstance(value, nn.Module):
            return self._module(value)
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if isinstance(value, functools.partial):
            arguments, keywords = self.copy(value.args), self.copy(value.keywords)
            return functools.partial(self.copy(value.func), *arguments, **keywords)
        if isinstance(value, tuple) and (type(value) is tuple or hasattr(value, "_make")):
            return getattr(value, "_make", tuple)(map(self.copy, value))
        if type(value) in (list, set):
            result = self._remember(value, type(value)())
            (result.extend if isinstance(result, list) else result.update)(map(self.copy, value))
            return result
        if type(value) in (dict, OrderedDict):
            result = self._remember(value, type(value)())
            result.update((key, self.copy(item)) for key, item in value.items())
            return result
        if _is_record(value) and not isinstance(value, (type, dict)) and hasattr(value, "__dict__"):
            result = self._remember(value, copy.copy(value))
            vars(result).update(self.copy(vars(value)))
            return result
        return value

    def _remember(self, original: object, replica: Any) -> Any:
        self._copies[id(original)] = (original, replica)
        return replica

    def _module(self, module: nn.Module) -> Any:
        inner = unwrap(module)[0]
        # A checkpoint wrapper changes the work, unlike the others.
        if inner is not module and not is_checkpoint_wrapper(module):
            return self._remember(module, self.copy(unwrap(module)[-2]))
        if isinstance(module, torch.jit.ScriptModule):
            return module  # Its state lives in C++. The mode makes fakes of its tensors op by op.
        replica = self._remember(module, object.__new__(type(module)))
        state = {name: value for name, value in vars(module).items() if name not in _hook_tables()}
        state.pop("_compiled_call_impl", None)
        vars(replica).update(self.copy(state), **_hooks_for_replica(module))
        return replica

    def _fake(self, tensor: torch.Tensor) -> torch.Tensor:
        if not is_plain(tensor):
            return self._mode.from_tensor(tensor)
        device = self._meta_becomes if tensor.is_meta else tensor.device
        outline = Outline.of(tensor)._replace(device=device)
        fake = outline.fake(self._mode)
        # Sizes, positions and masks are integers or booleans. Other tensors are weights or data.
        if outline.value is not None or not (tensor.is_floating_point() or tensor.is_complex()):
            self._values.declare(fake, tensor)
        if isinstance(tensor, nn.Parameter):
            with self._mode:
                return nn.Parameter(fake, tensor.requires_grad)
        return fake.requires_grad_(tensor.requires_grad)
