"""Generates after training, on every replica."""

from collections import defaultdict
from collections.abc import Sequence

from rolloutbench.ports import (
    Chunk,
    Generate,
    Generated,
    ManagedCluster,
    Request,
)


def generate(cluster: ManagedCluster, groups: Sequence[Sequence[Request]]) -> dict[int, Chunk]:
    """The one chunk of each request, by its id."""
    hands: dict[int, list[Request]] = defaultdict(list)
    for index, group in enumerate(groups):
        hands[index % cluster.samplers] += group
    for replica, requests in hands.items():
        cluster.send(Generate(replica, tuple(requests)))
    chunks: dict[int, Chunk] = {}
    events, wanted = cluster.events(), sum(map(len, groups))
    while len(chunks) < wanted:
        event = next(events)
        assert isinstance(event, Generated)
        chunks.update((chunk.request_id, chunk) for chunk in event.chunks)
    return chunks
