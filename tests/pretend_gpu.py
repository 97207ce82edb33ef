"""A torch device that computes on the CPU, but refuses what a GPU refuses, and notes what a GPU would find costly.

A device cannot be unregistered, so import this only in a process of its own.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend("pretend", Backend())
torch.autograd.set_multithreading_enabled(False)  # or backward passes would leave the thread that is watched
DEVICE, CPU = torch.device("pretend", 0), torch.device("cpu")

INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # their indices may stay on the CPU
# The processor needs a value for these, if only to know the shape of the result.
NEED_A_VALUE = {"_local_scalar_dense", "item", "is_nonzero", "equal", "nonzero", "masked_select", "_unique2"}


@dataclass
class Record:
    operators: set = field(default_factory=set)
    waits: list = field(default_factory=list)  # the operators for which the processor waited


record = Record()


class Remote(torch.Tensor):
    """Its values are in `local`, a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, local):
        if local.dtype == torch.float64:
            raise TypeError("Apple's GPUs have no float64.")
        geometry = {"strides": local.stride(), "storage_offset": local.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, local.shape, **geometry, dtype=local.dtype, device=DEVICE)
        tensor.local = local
        return tensor

    def __repr__(self):
        return f"{self.local} on {DEVICE}"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("A tensor on a GPU cannot become a NumPy array. Call .cpu() first.")

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        with Operators():
            return operator(*arguments, **options or {})


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options, name = options or {}, operator.overloadpacket.__name__
        if name == "to":  # without autograd, it arrives whole
            with self:
                return operator.decompose(*arguments, **options)
        given = [value for value in tree_leaves((arguments, options)) if isinstance(value, torch.Tensor)]
        remote = [tensor for tensor in given if isinstance(tensor, Remote)]
        destination = options.get("device") or (DEVICE if remote else CPU)
        if not remote and destination.type != DEVICE.type:
            return operator(*arguments, **options)
        if remote:
            refuse_two_devices(name, arguments, given)
        record.operators.add(str(operator).removeprefix("aten.").removesuffix(".default"))
        if destination == CPU or name in NEED_A_VALUE or (name in INDEXING and has_mask(arguments[1])):
            record.waits.append(name)
        arguments, options = tree_map_only(Remote, lambda tensor: tensor.local, (arguments, options))
        result = operator(*arguments, **options | ({"device": CPU} if "device" in options else {}))
        if destination == CPU:
            return result
        changed = {id(getattr(tensor, "local", tensor)): tensor for tensor in given if operator._schema.is_mutable}

        def wrap(local):
            return changed[id(local)] if id(local) in changed else Remote(local)

        # A view is an inference tensor only if its base is one.
        with torch.inference_mode(given[0].is_inference() if operator.is_view else torch.is_inference_mode_enabled()):
            return tree_map_only(torch.Tensor, wrap, result)


def has_mask(indices):
    return any(index is not None and index.dtype == torch.bool for index in indices)


def refuse_two_devices(name, arguments, tensors):
    """As with CUDA, a single number may be on the CPU, and so may either side of a copy."""
    if name in INDEXING:
        tensors = [arguments[0], *tree_leaves(arguments[2:3])]
    if name != "copy_" and any(tensor.ndim and tensor.numel() and not isinstance(tensor, Remote) for tensor in tensors):
        raise RuntimeError(f"{name} expected all tensors to be on one device, and found {DEVICE} and cpu.")


class PythonData(TorchFunctionMode):
    """torch turns lists and numbers into tensors below the operators, where a device has to be real."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, first = options or {}, arguments[0] if arguments else None
        if function in (torch.tensor, torch.as_tensor) and DEVICE.type in str(options.get("device")):
            return function(*arguments, **options | {"device": CPU}).to(DEVICE)
        if function is torch.Tensor.new_tensor and isinstance(first, Remote):
            return torch.tensor(arguments[1], **{"dtype": first.dtype} | options).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(first, Remote):
            index = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            index = tuple(torch.tensor(part) if isinstance(part, list) else part for part in index)
            return function(first, index, *map(torch.as_tensor, arguments[2:]))
        return function(*arguments, **options)


@contextmanager
def pretending():
    with PythonData(), Operators():
        yield
