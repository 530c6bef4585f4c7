"""A cost profile: the seconds that the virtual clock charges for each kind of work."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

import tomli_w
from pydantic import Field, model_validator

from rolloutbench import shipped
from rolloutbench.config import Count, NonNegative
from rolloutbench.errors import InputError, suggest
from rolloutbench.files.settings import StrictModel, read_toml, validate
from rolloutbench.ports import RunOptions
from rolloutbench.types import Work

FORMAT_VERSION = 2  # format 1 has every cost, and neither `engine` nor `random_weights`

LAUNCH_BOUND = (
    "On a GPU the embedded engine is launch-bound: it starts every kernel from Python, so a pass "
    "takes much the same time whatever its batch. Sequences look too cheap and long tails too dear."
)
CALIBRATE_VLLM = "`rolloutbench calibrate --engine vllm` makes a --profile without that fault."

# Each cost of generation, and the count that it multiplies.
GENERATION = {
    "pass_s": lambda work: work.passes,
    "row_s": lambda work: work.rows,
    "context_token_s": lambda work: work.context,
    "verify_pass_s": lambda work: work.verify_passes,
    "draft_token_s": lambda work: work.drafted,
    "lookup_s": lambda work: work.lookups,
    "draft_pass_s": lambda work: work.draft_passes,
    "draft_row_s": lambda work: work.draft_rows,
    "prefill_pass_s": lambda work: work.prefills,
    "prefill_token_s": lambda work: work.prefill_tokens + work.reprefill_tokens,
}
_HISTORY_DRAFTS = ("verify_pass_s", "draft_token_s", "lookup_s")
_MODEL_DRAFTS = ("verify_pass_s", "draft_token_s", "draft_pass_s", "draft_row_s")


class DeviceCosts(StrictModel):
    """docs/virtual-clock.md describes each. Generation is linear in the counts of `Work`."""

    pass_s: float = Field(gt=0)
    row_s: NonNegative
    context_token_s: NonNegative
    # Each of these five is None where it was not measured.
    verify_pass_s: NonNegative | None = None
    draft_token_s: NonNegative | None = None
    lookup_s: NonNegative | None = None
    draft_pass_s: NonNegative | None = None
    draft_row_s: NonNegative | None = None
    prefill_pass_s: NonNegative
    prefill_token_s: NonNegative
    update_s: NonNegative
    update_token_s: float = Field(gt=0)
    optimizer_s: NonNegative
    publish_s: NonNegative
    load_s: NonNegative

    def generation(self, work: Work) -> float:
        seconds = 0.0
        for name, count in GENERATION.items():
            if times := count(work):
                if (cost := getattr(self, name)) is None:
                    raise _unmeasured([name])
                seconds += cost * times
        return seconds


class LengthStats(StrictModel):
    """Of the responses seen while calibrating. Only the estimate of a dry run uses them."""

    mean: float = Field(gt=0)
    variation: NonNegative


class Profile(StrictModel):
    format_version: int
    description: str = ""  # where the figures come from, and on what hardware
    model: str | None = None
    estimated: bool = False  # worked out from data sheets, and not measured
    engine: str | None = None  # the one that `calibrate` timed
    random_weights: str | None = None  # the model that they filled, in words
    reward_s: NonNegative  # for each response
    lengths: LengthStats | None = None
    device: dict[str, DeviceCosts] = Field(min_length=1)  # by type; the first is the default
    # The tokens that a replica's cache holds, by device type. Only `simulate` models it.
    kv_tokens: dict[str, Count] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _caches_are_of_known_devices(self) -> Self:
        for kind in self.kv_tokens.keys() - self.device.keys():
            raise ValueError(f'kv_tokens names the device "{kind}": {suggest(kind, self.device)}')
        return self

    def lacks(self, options: RunOptions) -> list[str]:
        """The costs that such a run incurs, and that were not measured."""
        incurred = [
            *(_HISTORY_DRAFTS if options.draft_depths else ()),
            *(_MODEL_DRAFTS if options.draft_model is not None else ()),
        ]
        tables = self.device.values()
        return sorted({name for name in incurred for each in tables if getattr(each, name) is None})

    def require(self, options: RunOptions) -> None:
        if lacking := self.lacks(options):
            raise _unmeasured(lacking)

    def doubts(self) -> Iterator[str]:
        """What whoever relies on a calibrated profile should be told."""
        # Format 1 names no engine, and `calibrate` had only the embedded one.
        old = self.format_version == 1 and self.description.startswith("Calibrated on ")
        if (old or self.engine == "torch") and set(self.device) != {"cpu"}:
            yield f"The cost profile times the embedded engine. {LAUNCH_BOUND} {CALIBRATE_VLLM}"
        if self.random_weights:
            yield f"The cost profile was measured on random weights: {self.random_weights}."

    def write(self, path: Path) -> None:
        path.write_text(tomli_w.dumps(self.model_dump(exclude_defaults=True)), encoding="utf-8")


def _unmeasured(costs: Sequence[str]) -> InputError:
    return InputError(
        f"the cost profile has no {', '.join(costs)}, so it cannot time these drafts; calibrate "
        "with an engine that makes them, as --engine torch does, and without --skip"
    )


def load_profile(name: str) -> Profile:
    settings = read_toml(shipped.locate("profile", name))
    version = settings.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{name}: format version {version} is newer than this release reads "
            f"({FORMAT_VERSION}); upgrade rolloutbench"
        )
    return validate(Profile, settings, name)
