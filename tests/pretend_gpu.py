"""A GPU that isn't there. Values stay on the processor, and storages that would be on the device are noted.

It raises where torch would: for tensors of two devices in one call, for `.numpy()`, and when memory runs out. It shows
nothing of kernels, speed or worker processes.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cuda", 0)
_ANSWERS = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
_NO_COMPUTATION = ("__set__", "_parse_to", "device", "_has_compatible_shallow_copy_type", "copy_", "__deepcopy__")


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def is_there(tensor):
    return hasattr(_storage(tensor), "is_on_the_gpu")


def _tensors(*things):
    return [leaf for leaf in tree_leaves(things) if isinstance(leaf, torch.Tensor)]


def _put_there(result):
    for tensor in _tensors(result):
        _storage(tensor).is_on_the_gpu = True
    return result


class _InBackwardPasses(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        return _put_there(result) if any(map(is_there, _tensors(args))) else result


class PretendGpu(TorchFunctionMode):
    """A layer runs out of memory on more than `most_tokens` at once."""

    def __init__(self, most_tokens):
        super().__init__()
        self.most_tokens = most_tokens
        self.layers_run = 0
        self.times_full = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if name == "__get__":
            field = function.__self__.__name__
            return _ANSWERS[field] if field in _ANSWERS and is_there(args[0]) else function(*args)
        if name in _NO_COMPUTATION:
            return function(*args, **kwargs)
        if name in ("to", "cpu"):
            return self._moved(function, name, *args, **kwargs)
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            return _put_there(function(*args, **kwargs | {"device": "cpu"}).clone())
        given = _tensors(args, kwargs)
        if not any(map(is_there, given)):
            return function(*args, **kwargs)
        self._check(name, args, given)
        with _InBackwardPasses() if name in ("backward", "grad") else nullcontext():
            result = function(*args, **kwargs)
        return result if name == "__setitem__" else _put_there(result)

    def _check(self, name, args, given):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("__getitem__", "__setitem__"):  # the processor may index the device's tensor
            given = given[:1]
        if any(tensor.dim() and not is_there(tensor) for tensor in given):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if name == "linear" and args[0].dim() == 3:
            self.layers_run += 1
            # Its third layer, so that hooks have gathered something by then.
            if self.layers_run % 3 == 0 and args[0].shape[0] * args[0].shape[1] > self.most_tokens:
                self.times_full += 1
                raise torch.OutOfMemoryError("CUDA out of memory")

    def _moved(self, function, name, tensor, *args, **kwargs):
        goes_there = is_there(tensor) and name == "to"
        if args and isinstance(args[0], torch.Tensor):
            goes_there = is_there(args[0])
        elif args and isinstance(args[0], str | torch.device) and torch.device(args[0]).type != "meta":
            goes_there = torch.device(args[0]).type == "cuda"
            args = ("cpu", *args[1:])
        if kwargs.get("device") is not None:
            goes_there = torch.device(kwargs["device"]).type == "cuda"
            kwargs["device"] = "cpu"
        result = function(tensor, *args, **kwargs)
        result = result.clone() if goes_there != is_there(tensor) else result
        return _put_there(result) if goes_there else result


@contextmanager
def pretend_gpu(most_tokens=10**9):
    """Without bfloat16, so that its figures are the processor's."""
    answers = {"is_bf16_supported": False, "mem_get_info": (2**33, 2**33), "device_count": 1}
    with ExitStack() as patches:
        for name, answer in answers.items():
            patches.enter_context(patch(f"torch.cuda.{name}", return_value=answer))
        yield patches.enter_context(PretendGpu(most_tokens))
