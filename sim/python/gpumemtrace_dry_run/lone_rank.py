"""Lets one process play rank 0 of a job whose other ranks do not exist."""

import atexit
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import world_size


def warn_of_no_group() -> None:
    if sys.modules["torch"].cuda.is_initialized():
        text = "--world-size had no effect, since the program never started a process group"
        print(f"simulated GPU: {text}", file=sys.stderr)


def rendezvous_alone(*_arguments: Any, **_options: Any) -> Iterator[tuple[Any, int, int]]:
    import torch.distributed

    atexit.unregister(warn_of_no_group)
    yield torch.distributed.HashStore(), 0, world_size()


def without_gloo(backend: Any) -> Any:
    """Gloo would wait for its peers to connect, so PyTorch's fake back end takes its place."""
    if backend is None or str(backend).lower() == "undefined":
        backend = "cpu:gloo,cuda:nccl"
    if "gloo" not in str(backend).lower():
        return backend
    importlib.import_module("torch.testing._internal.distributed.fake_pg")
    return str(backend).lower().replace("gloo", "fake")


def with_fake_gloo(function: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        given = signature.bind(*arguments, **options)
        is_first = "init_method" in signature.parameters
        if is_first or given.arguments.get("backend") is not None:
            given.arguments["backend"] = without_gloo(given.arguments.get("backend"))
        return function(*given.args, **given.kwargs)

    return call


def split_alone(parent_pg: Any = None, split_ranks: Any = None, **options: Any) -> Any:
    """A split would learn its size from its peers, so a new group of that size takes its place."""
    import torch.distributed

    parent = torch.distributed.get_process_group_ranks(parent_pg or torch.distributed.group.WORLD)
    own = next((it for it in split_ranks if parent.index(0) in it), None)
    if own is None:
        return torch.distributed.GroupMember.NON_GROUP_MEMBER
    return torch.distributed.new_group(
        [parent[at] for at in own], group_desc=options.get("group_desc")
    )


def install() -> None:
    import torch.distributed

    if not torch.distributed.is_available():
        return
    handlers = importlib.import_module("torch.distributed.rendezvous")._rendezvous_handlers
    atexit.register(warn_of_no_group)
    handlers.update(dict.fromkeys(handlers, rendezvous_alone))
    c10d: Any = torch.distributed.distributed_c10d
    c10d._store_based_barrier = lambda *_arguments, **_options: None
    c10d._get_split_source = lambda *_arguments, **_options: None
    functions = {
        name: with_fake_gloo(getattr(c10d, name)) for name in ("init_process_group", "new_group")
    }
    for name, function in {**functions, "split_group": split_alone}.items():
        for module in (c10d, torch.distributed, torch.distributed.device_mesh):
            if hasattr(module, name):
                setattr(module, name, function)


def start_one_worker(launcher: Any) -> None:
    """Makes torchrun start a single worker, and wait for no other node."""
    launch = launcher.launch_agent

    def launch_one(config: Any, *arguments: Any, **options: Any) -> Any:
        config.min_nodes = config.max_nodes = config.nproc_per_node = 1
        config.rdzv_backend, config.rdzv_endpoint, config.rdzv_configs = "c10d", "localhost:0", {}
        config.local_addr = "localhost"
        return launch(config, *arguments, **options)

    launcher.launch_agent = launch_one
