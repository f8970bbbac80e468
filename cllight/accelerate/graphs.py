"""Replay a whole training step as one CUDA graph. These networks are small, so launching kernels is most of a step."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor


class Recorded(NamedTuple):
    """The scalars a step reports."""

    names: tuple[str, ...]
    values: Tensor


class StepGraphs:
    """The first step of each kind runs as usual, the second is captured, and later ones are replayed.

    A graph holds every Python value and tensor address the step used. Call ``clear`` when one of those changes.
    """

    def __init__(self) -> None:
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.newest: torch.cuda.CUDAGraph | None = None  # a pool can be used again only while one of its graphs lives
        self.clear()

    def clear(self) -> None:
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor, Recorded] | None] = {}

    def run(self, step: Callable[[Tensor], Recorded], positions: Tensor, kind: Hashable) -> Recorded:
        if captured := self.graphs.get(kind):
            graph, static_positions, recorded = captured
            static_positions.copy_(positions)
            graph.replay()
            return recorded
        static_positions = positions.clone()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            if kind not in self.graphs:
                self.graphs[kind], recorded = None, step(static_positions)
            else:
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(self.pool)
                try:
                    recorded = step(static_positions)
                finally:
                    graph.capture_end()
                self.graphs[kind], self.newest = (graph, static_positions, recorded), graph
                graph.replay()
        torch.cuda.current_stream().wait_stream(self.stream)
        return recorded
