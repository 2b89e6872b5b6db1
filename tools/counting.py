"""Counting an update's kernel launches, memory traffic and FLOPs, and estimating its least time from them."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "resize_", "set_")  # how the names of such operators begin
FIRST_ARGUMENT_UNREAD = {"copy_", "fill_", "zero_", "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones"}
OPAQUE = "_cudnn_rnn"  # one call, in which cuDNN launches kernels for every position


# The peak rates of common GPUs, from the maker's data sheets.


@dataclass(frozen=True)
class Card:
    flops: float
    """Dense bfloat16 FLOP/s."""
    float32_flops: float
    bandwidth: float
    """Bytes a second."""


# The first of these names that a device's name contains counts.
CARDS = {
    "H100 PCIe": Card(756e12, 51e12, 2.0e12),
    "H100 NVL": Card(835e12, 60e12, 3.9e12),
    "H200 NVL": Card(835e12, 60e12, 4.8e12),
    "H100": Card(989e12, 67e12, 3.35e12),
    "H200": Card(989e12, 67e12, 4.8e12),
    "A100": Card(312e12, 19.5e12, 2.0e12),
    "RTX 4090": Card(165e12, 83e12, 1.0e12),
}


def card_named(device: str) -> Card | None:
    return next((card for name, card in CARDS.items() if name in device), None)


@dataclass(frozen=True)
class Launch:
    """A Triton kernel or an operator of torch. Each of its tensors counts as read or written once, whole."""

    kernel: str
    bytes_moved: int
    flops: int = 0
    in_float32: bool = False

    def seconds_on(self, card: Card) -> float:
        """Return the roofline time: that of its memory traffic or of its arithmetic, whichever is longer."""
        rate = card.float32_flops if self.in_float32 else card.flops
        return max(self.bytes_moved / card.bandwidth, self.flops / rate)


@dataclass(frozen=True)
class Counts:
    launches: int
    synchronisations: int
    bytes_moved: int
    flops: int
    """The FLOPs of torch's matrix products and attention. Those inside Triton kernels are not seen."""
    estimated_seconds: float | None
    """The sum of the launches' rooflines. None on an unknown card, and where cuDNN's LSTM hides the work."""
    bytes_by_kernel: dict[str, int]


def count(step: Callable[[], object], card: Card | None) -> Counts:
    """Run `step` once and count it. It must have run before, so that compiling and tuning are over."""
    launches: list[Launch] = []
    with _synchronisations() as waits, _triton_kernels(launches), _Operators(launches):
        step()
    by_kernel: Counter[str] = Counter()
    for launch in launches:
        by_kernel[launch.kernel] += launch.bytes_moved
    return Counts(
        launches=len(launches),
        synchronisations=sum("synchronizing CUDA operation" in str(wait.message) for wait in waits),
        bytes_moved=by_kernel.total(),
        flops=sum(launch.flops for launch in launches),
        estimated_seconds=sum(each.seconds_on(card) for each in launches) if card and OPAQUE not in by_kernel else None,
        bytes_by_kernel=dict(by_kernel.most_common()),
    )


class _Operators(TorchDispatchMode):
    """Notes each operator that works on the device, also those that compiled code calls."""

    supports_higher_order_operators = True

    def __init__(self, launches: list[Launch]) -> None:
        super().__init__()
        self.launches = launches

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would step aside, and the uncompiled model be counted

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = operator(*args, **kwargs)
        name = operator.overloadpacket.__name__
        if operator.is_view or name.startswith(NO_KERNEL):
            return result
        inputs = [*args[name in FIRST_ARGUMENT_UNREAD :], *(value for key, value in kwargs.items() if key != "out")]
        changed = [arg for arg, formal in zip(args, operator._schema.arguments, strict=False) if formal.is_write]
        if moved := _size(inputs) + _size([result, changed]):
            self.launches.append(Launch(name, moved, *_arithmetic(operator, args, kwargs, result)))
        return result


def _arithmetic(operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> tuple[int, bool]:
    """Return an operator's FLOPs by torch's own formulas, and whether they are in float32."""
    formula = flop_registry.get(operator.overloadpacket)
    # Its formula for a convolution's gradient ignores groups, and would charge a peer's short ones a thousandfold.
    if formula is None or operator.overloadpacket is torch.ops.aten.convolution_backward:
        return 0, False
    factors = [arg for arg in args if not isinstance(arg, torch.dtype)]
    options = {key: value for key, value in kwargs.items() if key not in ("out", "out_dtype")}
    return formula(*factors, **options, out_val=result), args[1].dtype == torch.float32


@contextmanager
def _triton_kernels(launches: list[Launch]) -> Iterator[None]:
    """Note the libraries' kernels and the compiler's, which do not pass through torch's dispatcher."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from triton.runtime.jit import JITFunction

    run_written, run_compiled = JITFunction.run, CachingAutotuner.run

    def written(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        launches.append(Launch(kernel.__name__, _size([args, kwargs])))
        return run_written(kernel, *args, **kwargs)

    def compiled(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        in_place = [arg for arg, name in zip(args, kernel.fn.arg_names, strict=False) if name.startswith("in_out")]
        launches.append(Launch(kernel.inductor_meta["kernel_name"], _size(args) + _size(in_place)))
        return run_compiled(kernel, *args, **kwargs)

    with mock.patch.object(JITFunction, "run", written), mock.patch.object(CachingAutotuner, "run", compiled):
        yield


@contextmanager
def _synchronisations() -> Iterator[list[warnings.WarningMessage]]:
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield caught
        finally:
            torch.cuda.set_sync_debug_mode("default")


def _size(values: Iterable[Any]) -> int:
    """Return the bytes of the distinct device tensors among nested values. A broadcast dimension takes none."""
    tensors = [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor) and leaf.is_cuda]
    distinct = {(t.data_ptr(), t.shape, t.stride(), t.element_size()) for t in tensors}
    return sum(
        item * math.prod(size for size, stride in zip(shape, strides, strict=True) if stride)
        for _, shape, strides, item in distinct
    )
