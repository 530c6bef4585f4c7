"""A cost profile: the seconds that the virtual clock charges for each kind of work."""

from pathlib import Path
from typing import Self

import tomli_w
from pydantic import Field, model_validator

from rolloutbench import shipped
from rolloutbench.config import Count, NonNegative
from rolloutbench.errors import InputError, suggest
from rolloutbench.files.settings import StrictModel, read_toml, validate
from rolloutbench.types import Work

FORMAT_VERSION = 1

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


class DeviceCosts(StrictModel):
    """docs/virtual-clock.md describes each. Generation is linear in the counts of `Work`."""

    pass_s: float = Field(gt=0)
    row_s: NonNegative
    context_token_s: NonNegative
    verify_pass_s: NonNegative
    draft_token_s: NonNegative
    lookup_s: NonNegative
    draft_pass_s: NonNegative
    draft_row_s: NonNegative
    prefill_pass_s: NonNegative
    prefill_token_s: NonNegative
    update_s: NonNegative
    update_token_s: float = Field(gt=0)
    optimizer_s: NonNegative
    publish_s: NonNegative
    load_s: NonNegative

    def generation(self, work: Work) -> float:
        return float(sum(getattr(self, name) * count(work) for name, count in GENERATION.items()))


class LengthStats(StrictModel):
    """Of the responses seen while calibrating. Only the estimate of a dry run uses them."""

    mean: float = Field(gt=0)
    variation: NonNegative


class Profile(StrictModel):
    format_version: int
    description: str = ""  # where the figures come from, and on what hardware
    model: str | None = None
    estimated: bool = False  # worked out from data sheets, and not measured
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

    def write(self, path: Path) -> None:
        path.write_text(tomli_w.dumps(self.model_dump(exclude_defaults=True)), encoding="utf-8")


def load_profile(name: str) -> Profile:
    settings = read_toml(shipped.locate("profile", name))
    version = settings.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{name}: format version {version} is newer than this release reads "
            f"({FORMAT_VERSION}); upgrade rolloutbench"
        )
    return validate(Profile, settings, name)
