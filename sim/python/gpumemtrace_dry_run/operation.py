"""One of PyTorch's operations: its real CUDA kernel, and which of its arguments it writes."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

from . import driver

Function = TypeVar("Function", bound=Callable[..., Any])
Tensor = torch.Tensor
NUMBERS = (bool, int, float, complex)
WIDEST: dict[type, Any] = {float: torch.float64, complex: torch.complex128}


def hidden_from_stacks(function: Function) -> Function:
    """Gives the function a line number so high that the profiler leaves it out of its stacks."""
    function.__code__ = function.__code__.replace(co_firstlineno=1_000_000_000)
    return function


def watched(function: Callable[..., Any]) -> Callable[..., Any]:
    """The driver makes no remarks on what the returned function does."""

    @hidden_from_stacks
    def call(*arguments: Any, **options: Any) -> Any:
        watch = driver.threads.watch
        launches = watch.kernels
        watch.depth += 1
        try:
            return function(*arguments, **options)
        finally:
            watch.depth, watch.kernels = watch.depth - 1, launches

    return call


def device_tensors(values: Iterable[Any]) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            if value.is_cuda and value.layout is torch.strided:
                found.append(value)
        elif type(value) in (list, tuple):
            found += device_tensors(value)
    return found


class Operation:
    def __init__(self, name: str, kernel: Any) -> None:
        namespace, _, rest = name.partition("::")
        self.name, _, overload = rest.partition(".")
        self.namespace = namespace
        self.kernel = kernel
        packet = getattr(getattr(torch.ops, namespace), self.name)
        self.function = getattr(packet, overload or "default")
        arguments = self.function._schema.arguments
        self.names = [it.name for it in arguments]
        self.written = [it.name for it in arguments if it.alias_info and it.alias_info.is_write]
        # The arguments whose old contents make no difference to the result.
        self.overwritten = {it.name for it in arguments if it.is_out}
        self.tensor_places = [at for at, it in enumerate(arguments) if str(it.type) == "Tensor"]
        self.takes_numbers = torch._C._should_allow_numbers_as_tensors(self.name)
        tags = set(self.function.tags)
        self.is_random = torch.Tag.nondeterministic_seeded in tags
        self.is_solver = "linalg_" in self.name or "cholesky" in self.name
        self.is_pointwise = torch.Tag.pointwise in tags
        self.has_cpu_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, "CPU")
        if self.name in ("copy_", "fill_", "zero_") or (
            self.is_random and self.name.endswith("_") and "rrelu" not in self.name
        ):
            self.overwritten.add("self")

    def with_tensors_for_numbers(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """PyTorch passes a scalar tensor to Python as a number. This makes it a tensor again."""
        for at in self.tensor_places:
            if at < len(arguments) and type(number := arguments[at]) in NUMBERS:
                other = next((it for it in arguments if isinstance(it, Tensor)), None)
                dtype = None if other is None else torch.result_type(other, number)
                widest = (
                    torch.uint64
                    if type(number) is int and number >> 63 > 0
                    else WIDEST.get(type(number))
                )
                scalar = torch.tensor(number, dtype=widest, device="cpu")
                scalar = scalar.to(dtype or scalar.dtype)
                arguments = (*arguments[:at], scalar, *arguments[at + 1 :])
        return arguments


class Call:
    """One call of an operation, with the tensors on the device that it reads."""

    def __init__(
        self, operation: Operation, keys: Any, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        self.operation = operation
        self.keys = keys
        self.boxed = operation.with_tensors_for_numbers(arguments)
        # A plain number keeps its precision, whatever the type of the tensor beside it.
        self.arguments = arguments if operation.takes_numbers else self.boxed
        self.options = options
        self.by_name = dict(zip(operation.names, self.arguments, strict=False), **options)
        self.inputs = device_tensors(
            value for name, value in self.by_name.items() if name not in operation.overwritten
        )
        self.written = device_tensors(map(self.by_name.get, operation.written))
        self.has_read = False
        # An operation around this one has launched a kernel, which may have written our inputs.
        self.follows_a_kernel = driver.threads.watch.kernels > 0

    @hidden_from_stacks
    def run_real_kernel(self, answer: int = driver.CONTENTS) -> Any:
        """If the kernel's code on the host reads from the device, it gets `answer`."""
        watch = driver.threads.watch
        watch.answer, reads = answer, watch.reads
        try:
            return self.operation.kernel.call_boxed(self.keys, *self.boxed, **self.options)
        except Exception as error:
            vars(error)["is_from_kernel"] = True
            raise
        finally:
            watch.answer, self.has_read = driver.CONTENTS, watch.reads != reads
