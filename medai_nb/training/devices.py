"""Where the networks run, and in which precision."""

import ctypes
import os
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from medai_nb import distributed
from medai_nb.errors import SettingsError
from medai_nb.machine import Machine
from medai_nb.models.backbones import layout_for
from medai_nb.threads import limit_threads

Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class Device:
    where: torch.device
    dtype: torch.dtype

    key = "any device"  # the hardware never enters a fingerprint

    def __str__(self) -> str:
        return f"{self.where} in {str(self.dtype).removeprefix('torch.')}"

    @property
    def kind(self) -> str:
        """What results depend on. Unlike the name, it is the same for all the GPUs of a job."""
        return f"{self.where.type} {self.dtype}"

    def in_float32(self) -> "Device":
        return Device(self.where, torch.float32)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.where.type, self.dtype, enabled=self.dtype != torch.float32)

    def place(self, model: Network) -> Network:
        """Move a model here, in the memory layout that suits the device."""
        # Without AMX, PyTorch's fused attention takes twice as long in bfloat16 as plain matrix products do.
        plain = self.where.type == "cpu" and self.dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported()
        for module in model.modules():
            if hasattr(module, "fused_attn"):  # timm's switch
                module.fused_attn = not plain  # type: ignore[assignment]
        layout = layout_for(self.where, getattr(model, "memory_format", torch.channels_last))
        return model.to(self.where, memory_format=layout)  # type: ignore[call-overload]

    def infer(self, function: Callable[..., Tensor], *arrays: np.ndarray) -> np.ndarray:
        """Call a network on NumPy arrays, without gradients, and return float32."""
        with torch.inference_mode(), self.quickly():
            return function(*(torch.as_tensor(array).to(self.where) for array in arrays)).float().cpu().numpy()

    def quickly(self) -> AbstractContextManager[Any]:
        """The precision and kernels for a pass that needs no gradients."""
        is_x86 = self.where.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        in_use = is_x86 and self.dtype == torch.float32 and torch.backends.mkldnn.is_available()
        return _LinearByOneDNN() if in_use else self.autocast()


class _LinearByOneDNN(TorchFunctionMode):
    """PyTorch leaves float32 linear layers to Intel's MKL, which is slow on AMD's processors. oneDNN suits both."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Only over an image's places: for one vector per image, setting oneDNN up takes longer than it saves.
        if function is functional.linear and len(args) == 3 and args[0].ndim > 2 and args[0].dtype == torch.float32:
            return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return function(*args, **kwargs or {})


EXACT = Device(torch.device("cpu"), torch.float32)


def send(tensor: Tensor, where: torch.device) -> Tensor:
    """Copy a tensor to a device. From pinned memory, that need not wait for the work that a CUDA card has queued."""
    return tensor.pin_memory().to(where, non_blocking=True) if where.type == "cuda" else tensor.to(where)


def choose_device(machine: Machine) -> Device:
    """The device and precision that the settings ask for; `auto` takes the fastest that is safe."""
    where = distributed.device() or torch.device(_best_device() if machine.device == "auto" else machine.device)
    if where.type == "cuda" and (where.index or 0) >= torch.cuda.device_count():
        raise SettingsError(f"device = {machine.device!r}, but PyTorch sees {torch.cuda.device_count()} CUDA devices.")
    if where.type == "cuda" and (fault := _cuda_fault(where)):
        raise SettingsError(f"{fault} Or set device to cpu.")
    if where.type == "mps" and not torch.backends.mps.is_available():
        raise SettingsError("device = 'mps', but PyTorch sees no Apple GPU.")
    if machine.precision == "float16" and where.type != "cuda":
        raise SettingsError("precision = 'float16' needs CUDA's loss scaling. Use auto, bfloat16 or float32.")
    if where.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats itself only with this
    if where.type == "cpu":
        _keep_freed_memory()
    limit_threads(machine.threads)
    if machine.threads:
        torch.set_num_threads(machine.threads)
    return Device(where, _best_dtype(where) if machine.precision == "auto" else getattr(torch, machine.precision))


def _best_device() -> str:
    if torch.cuda.is_available():
        if not (fault := _cuda_fault(torch.device("cuda"))):
            return "cuda"
        print(f"{fault} Until then, this runs on the CPU.")
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _cuda_fault(where: torch.device) -> str:
    """PyTorch also lists a card that it has no kernels for, such as a P100 under a recent build. Only a trial tells."""
    try:
        torch.ones(1, device=where).add(1).item()
    except RuntimeError as error:
        return f"PyTorch cannot compute on {where} ({str(error).splitlines()[0]}). Install a build for this card."
    return ""


def _keep_freed_memory() -> None:
    """Linux's allocator returns each large tensor to the system, so every step would pay for its pages again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)


def _best_dtype(where: torch.device) -> torch.dtype:
    """bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if where.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(where)[0] >= 8 else torch.float16
    if where.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32
