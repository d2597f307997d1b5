# SPDX-License-Identifier: MIT
"""Graphs: work that is captured once, and replayed by one submission."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, Self

import torch
from torch.utils import _pytree

from torch_npu import _C
from torch_npu.npu import devices, streams
from torch_npu.npu._graph_hooks import HookedGraph, of_all_graphs
from torch_npu.npu._pools import MemPool
from torch_npu.npu._state import _lazy_init, is_initialized

__all__ = [
    "NPUGraph",
    "graph",
    "graph_pool_handle",
    "is_current_stream_capturing",
    "make_graphed_callables",
]

Pool = tuple[int, int]
CaptureMode = Literal["default", "global", "thread_local", "relaxed"]

register_graph_capture_start_hook = functools.partial(of_all_graphs.add, "capture_start")
register_graph_capture_end_hook = functools.partial(of_all_graphs.add, "capture_end")
register_graph_instantiate_hook = functools.partial(of_all_graphs.add, "instantiate")
register_graph_replay_start_hook = functools.partial(of_all_graphs.add, "replay_start")
register_graph_replay_end_hook = functools.partial(of_all_graphs.add, "replay_end")


def _refuse(**options: bool) -> None:
    for name, is_on in options.items():
        if is_on:
            raise NotImplementedError(f"{name} is not supported on npu: it needs CUDA's tools")


def graph_pool_handle() -> Pool:
    """Names a new pool. Graphs that share one must not run at the same time."""
    return _C.graph_pool_handle()


def is_current_stream_capturing() -> bool:
    """Whether the current stream's work is going into a graph."""
    return is_initialized() and streams.current_stream().is_capturing()


class NPUGraph(HookedGraph):
    """A captured graph. Replays use the same memory, and draw new random numbers."""

    def __new__(cls, keep_graph: bool = False) -> Self:
        _lazy_init()
        return super().__new__(cls, keep_graph)

    def __init__(self, keep_graph: bool = False) -> None:
        super().__init__(keep_graph)

    def capture_begin(
        self,
        pool: Pool | MemPool | None = None,
        capture_error_mode: CaptureMode = "global",
        check_input_liveness: bool = False,
    ) -> None:
        """Starts to capture the current stream. Other streams are free in every mode."""
        _refuse(check_input_liveness=check_input_liveness)
        super().capture_begin(pool.id if isinstance(pool, MemPool) else pool, capture_error_mode)

    def pools(self) -> list[Pool]:
        """A graph uses one pool."""
        return [self.pool()]

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Checks the generator. Any that a capture uses is registered by that use."""
        if generator.device.type != "npu":
            raise ValueError(f"Expected an npu generator, but got one for {generator.device}")


class graph:
    """A context whose work is captured into npu_graph, on a side stream unless one is given."""

    default_capture_stream: ClassVar[torch.Stream | None] = None
    _capture_streams: ClassVar[dict[int, streams.Stream]] = {}

    def __init__(
        self,
        npu_graph: NPUGraph,
        pool: Pool | MemPool | None = None,
        stream: torch.Stream | None = None,
        capture_error_mode: CaptureMode = "global",
        enable_annotations: bool = False,
        check_input_liveness: bool = False,
    ) -> None:
        _refuse(enable_annotations=enable_annotations, check_input_liveness=check_input_liveness)
        stream = self.default_capture_stream if stream is None else stream
        if stream is None:
            index = devices.current_device()
            if index not in self._capture_streams:
                self._capture_streams[index] = streams.Stream(index)
            stream = self._capture_streams[index]
        self.npu_graph = npu_graph
        self.capture_stream = stream
        self._begin = functools.partial(npu_graph.capture_begin, pool, capture_error_mode)
        self._on_stream = streams.stream(stream)

    def __enter__(self) -> None:
        _C.synchronize(self.capture_stream.device_index)
        with self._on_stream:
            self._begin()
        self._on_stream.__enter__()

    def __exit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        try:
            if error_type is None:
                self.npu_graph.capture_end()
            else:
                self.npu_graph.reset()
        finally:
            self._on_stream.__exit__()


class _GraphedCallable:
    """One callable's two graphs, and the tensors that they read and write."""

    def __init__(self, function: Callable[..., Any], samples: Any, allow_unused: bool) -> None:
        self.function = function
        self.samples = samples
        self.allow_unused = allow_unused
        self.arguments = _pytree.tree_leaves(samples)
        if not all(isinstance(argument, torch.Tensor) for argument in self.arguments):
            raise TypeError("sample_args may hold only tensors")
        is_module = isinstance(function, torch.nn.Module)
        self.parameters = list(function.parameters()) if is_module else []  # type: ignore[attr-defined]
        self.forward_graph = NPUGraph()
        self.backward_graph = NPUGraph()

    def _run_forward(self) -> None:
        self.outputs, self.structure = _pytree.tree_flatten(self.function(*self.samples))
        self.output_grads = [
            torch.empty_like(output) if output.requires_grad else None for output in self.outputs
        ]

    def _run_backward(self) -> None:
        inputs = self.arguments + self.parameters
        outputs = [output for output in self.outputs if output.requires_grad]
        wanted = [tensor for tensor in inputs if tensor.requires_grad and outputs]
        given = [grad for grad in self.output_grads if grad is not None]
        found = (
            torch.autograd.grad(outputs, wanted, given, allow_unused=self.allow_unused)
            if wanted
            else ()
        )
        grads = dict(zip(map(id, wanted), found, strict=True))
        self.input_grads = [grads.get(id(tensor)) for tensor in inputs]

    def warm_up(self, iterations: int) -> None:
        for _ in range(iterations):
            self._run_forward()
            for grad in self.output_grads:
                if grad is not None:
                    grad.zero_()
            self._run_backward()
        # Autograd ties a parameter to the stream of its oldest live use.
        self.outputs = []

    def capture_forward(self, pool: Pool | MemPool, mode: CaptureMode) -> None:
        with graph(self.forward_graph, pool, None, mode):
            self._run_forward()

    def capture_backward(self, pool: Pool | MemPool, mode: CaptureMode) -> None:
        with graph(self.backward_graph, pool, None, mode):
            self._run_backward()
        self.outputs = [output.detach() for output in self.outputs]

    def __call__(self, *arguments: Any) -> Any:
        outputs = _Replay.apply(self, *_pytree.tree_leaves(arguments), *self.parameters)
        return _pytree.tree_unflatten(outputs, self.structure)

    def install(self) -> Callable[..., Any]:
        """A module keeps its identity, and replays only in the mode that it was captured in."""
        module = self.function
        if not isinstance(module, torch.nn.Module):
            return self
        eager, training = module.forward, module.training

        def forward(*arguments: Any) -> Any:
            return (self if module.training == training else eager)(*arguments)

        module.forward = forward
        return module


def _refresh(static: Sequence[torch.Tensor | None], values: Sequence[torch.Tensor]) -> None:
    for tensor, value in zip(static, values, strict=True):
        if tensor is not None and tensor.data_ptr() != value.data_ptr():
            tensor.copy_(value)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graphed: _GraphedCallable, *inputs: torch.Tensor) -> Any:
        context.graphed = graphed
        _refresh(graphed.arguments + graphed.parameters, inputs)
        graphed.forward_graph.replay()
        return tuple(output.detach() for output in graphed.outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *grads: torch.Tensor) -> Any:
        graphed = context.graphed
        _refresh(graphed.output_grads, grads)
        graphed.backward_graph.replay()
        return None, *(None if grad is None else grad.clone() for grad in graphed.input_grads)


def make_graphed_callables(
    callables: Any,
    sample_args: tuple[Any, ...],
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: Pool | MemPool | None = None,
    capture_error_mode: CaptureMode = "global",
    enable_annotations: bool = False,
) -> Any:
    """Makes a function or a module, or a tuple of them, replay its forward and backward passes.

    Several must be given in the order in which they will run, since they share their memory.
    """
    _refuse(enable_annotations=enable_annotations)
    if torch.is_autocast_enabled("npu") and torch.is_autocast_cache_enabled():
        raise RuntimeError("make_graphed_callables needs autocast with cache_enabled=False")
    single = not isinstance(callables, tuple)
    pairs = [(callables, sample_args)] if single else zip(callables, sample_args, strict=True)
    graphed = [_GraphedCallable(function, args, allow_unused_input) for function, args in pairs]
    pool = pool or graph_pool_handle()

    for each in graphed:
        each.warm_up(num_warmup_iters)
    for each in graphed:
        each.capture_forward(pool, capture_error_mode)
    for each in reversed(graphed):
        each.capture_backward(pool, capture_error_mode)
    installed = tuple(each.install() for each in graphed)
    return installed[0] if single else installed
