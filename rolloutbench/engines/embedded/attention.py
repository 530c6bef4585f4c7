"""Attention over a key-value cache with a slot for each sequence.

The model sees all new tokens as one row with no padding. Only attention, which is replaced through
transformers' attention interface, knows where one sequence ends and the next begins. Every size is
read from a tensor, so that a traced pass serves any batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedModel

from rolloutbench.models import skips_logits, window_of

ATTENTION = "rolloutbench_slots"


class Shape(NamedTuple):
    """All that a pass branches on."""

    ragged: bool  # some sequence has more than one new token
    gathered: bool  # the sequences are not in slots 0, 1, 2, ...
    logits: bool


class Layout(NamedTuple):
    # One entry for each new token.
    tokens: torch.Tensor
    positions: torch.Tensor
    slot: torch.Tensor
    row: torch.Tensor
    column: torch.Tensor
    grid: torch.Tensor  # the position of each query, by row and column, padding included
    slots: torch.Tensor  # of each row
    context: torch.Tensor  # 0, 1, 2, ... as far as any row reaches


@dataclass
class _Running:
    shape: Shape
    layout: Layout
    cache: Callable[[torch.Tensor], torch.Tensor]  # the next cache tensor, for states like these
    masks: dict[int | None, torch.Tensor] = field(default_factory=dict)

    def store(self, states: torch.Tensor) -> torch.Tensor:
        """Write the new keys or values, and give all that the rows attend to."""
        layout, cache = self.layout, self.cache(states)
        cache[layout.slot, :, layout.positions] = states[0].transpose(0, 1)
        cache = cache[:, :, : layout.context.shape[0]]
        if self.shape.gathered:
            return cache.index_select(0, layout.slots)
        return cache[: layout.slots.shape[0]]

    def mask(self, window: int | None, like: torch.Tensor) -> torch.Tensor:
        if window not in self.masks:
            queries, keys = self.layout.grid[:, None, :, None], self.layout.context
            hidden = keys > queries
            if window:
                hidden = hidden | (keys <= queries - window)
            self.masks[window] = like.new_zeros(hidden.shape).masked_fill(hidden, -torch.inf)
        return self.masks[window]


_running: list[_Running] = []  # not every architecture hands keyword arguments down to attention


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    if options.get("softcap") is not None or options.get("s_aux") is not None:
        raise NotImplementedError("capped attention scores and attention sinks")
    running = _running[-1]
    layout, keys, values = running.layout, running.store(key), running.store(value)
    (rows, width), heads, size = layout.grid.shape, query.shape[1], query.shape[3]
    queries, mask = query[0].transpose(0, 1), running.mask(window_of(module, options), query)
    if running.shape.ragged:
        padded = queries.new_zeros(rows, heads, width, size)
        padded[layout.row, :, layout.column] = queries
        queries, mask = padded, mask.repeat(1, 1, heads // key.shape[1], 1)
    # The query heads that share a cached head become extra queries, so the cache is not repeated.
    queries = queries.reshape(rows, key.shape[1], -1, size)
    output = scaled_dot_product_attention(queries, keys, values, attn_mask=mask, scale=scaling)
    output = output.reshape(rows, heads, width, -1)
    output = output[layout.row, :, layout.column] if running.shape.ragged else output[:, :, 0]
    return output[None], None


AttentionInterface.register(ATTENTION, _attend)


class Forward(torch.nn.Module):
    """One pass of a model whose attention is `ATTENTION`."""

    def __init__(self, model: PreTrainedModel, shape: Shape) -> None:
        super().__init__()
        self.model, self._shape = model, shape
        self._options = {"logits_to_keep": 1} if skips_logits(model) and not shape.logits else {}

    def forward(self, layout: Sequence[torch.Tensor], caches: list[torch.Tensor]) -> torch.Tensor:
        remaining = iter(caches)
        return self.run(Layout(*layout), lambda states: next(remaining))

    def run(self, layout: Layout, cache: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        _running.append(_Running(self._shape, layout, cache))
        try:
            output = self.model(
                input_ids=layout.tokens[None],
                position_ids=layout.positions[None],
                use_cache=False,
                **self._options,
            )
        finally:
            _running.pop()
        return output.logits[0]
