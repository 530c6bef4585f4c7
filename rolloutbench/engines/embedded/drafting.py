"""Drafts a response's next tokens from earlier responses, and verifies any draft."""

from collections.abc import Sequence
from functools import lru_cache

from rolloutbench.types import Draft, Tokens

# Tokens are held as the characters of a string, whose search runs in C and needs no index.
_START, _END = chr(0x10FFFE), chr(0x10FFFF)
_MATCHES = (32, 16, 8, 4, 3, 2, 1)


@lru_cache(maxsize=64)  # a group's samples share one history
def _corpus(history: tuple[Tokens, ...]) -> str:
    return "".join(_START + "".join(map(chr, response)) + _END for response in history)


class HistoryLookup:
    """Proposes what followed the latest occurrence of the response's longest matching suffix."""

    def __init__(self, draft: Draft) -> None:
        self._corpus = _corpus(draft.history or ())
        self._lengths = [n for n in _MATCHES if n > draft.min_match] + [draft.min_match]

    def propose(self, response: Sequence[int], depth: int) -> list[int]:
        text = _START + "".join(map(chr, response[-self._lengths[0] :]))
        for length in self._lengths:
            suffix = text[-length:]
            found = self._corpus.rfind(suffix)
            if found >= 0:
                after = found + len(suffix)
                return list(map(ord, self._corpus[after : after + depth].partition(_END)[0]))
        return []


def verify(draft: Sequence[int], sampled: Sequence[int]) -> Sequence[int]:
    """The tokens that one pass yields.

    `sampled[i]` is the policy's own draw after `draft[:i]`. It stands for as long as the draft
    agreed with the draws before it, so the output is the one that no draft at all would give.
    """
    agreed = 0
    while agreed < len(draft) and draft[agreed] == sampled[agreed]:
        agreed += 1
    return sampled[: agreed + 1]
