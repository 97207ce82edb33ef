"""safetensors files with a checksum, since the format itself notices only a file that is cut off."""

import zlib
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from medai_nb.errors import RunError
from medai_nb.files import atomic


def save_tensors(path: Path, tensors: dict[str, Tensor], note: str = "") -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with atomic(path) as temporary:
        # Not save_file, which hides the file from the user's group and has an error type of its own for a full disk.
        temporary.write_bytes(save(plain, {"seal": f"{_checksum(plain, note)} {note}"}))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], str]:
    """The tensors and the note."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            checksum, _, note = (file.metadata() or {}).get("seal", "").partition(" ")
    except SafetensorError as error:
        raise RunError(f"{path} is damaged ({error}).") from None
    if checksum and checksum != _checksum(tensors, note):
        raise RunError(f"{path} is damaged: its checksum is wrong.")
    return tensors, note


def _checksum(tensors: dict[str, Tensor], note: str) -> str:
    checksum = zlib.crc32(note.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(
            tensors[name].reshape(-1).view(torch.uint8).numpy().data, zlib.crc32(name.encode(), checksum)
        )
    return f"{checksum:08x}"
