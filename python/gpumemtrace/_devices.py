"""Reads device arguments. It uses PyTorch only if the program has already imported it."""

import re
import sys
from typing import Any, Protocol, TypeAlias

_CURRENT = -1


class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...
    @property
    def index(self) -> int | None: ...


Device: TypeAlias = int | str | _TorchDevice | None


def torch_cuda() -> Any:
    """torch.cuda, if the program has imported it and begun to use the GPU."""
    cuda = sys.modules.get("torch.cuda")
    # Another thread may be halfway through importing it.
    return cuda if getattr(cuda, "is_initialized", bool)() else None


def ordinal(device: Device) -> int:
    """Takes 1, "cuda:1", "cuda", a torch.device or None."""
    text = str(device)
    if device is None or text == "cuda":
        cuda = torch_cuda()
        return int(cuda.current_device()) if cuda else _CURRENT
    if match := re.fullmatch(r"(?:cuda:)?([0-9]{1,9})", text):
        return int(match[1])
    raise ValueError(f'{device!r} is not a GPU: give a number, or a name such as "cuda:0".')
