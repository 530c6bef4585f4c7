"""Which of a log's keys stands for quality."""

from dataclasses import dataclass

from rolloutbench.errors import InputError, some, suggest
from rolloutbench.importers.keymap import KeyMap, canonical, find, matches, shipped_maps
from rolloutbench.importers.sheet import Sheet
from rolloutbench.record.native import TRAINING_REWARD

_HELD_OUT = ("val*", "eval*", "test*", "*_val_*", "*_eval_*", "*_test_*")


@dataclass(frozen=True)
class QualityKey:
    key: str | None = None
    others: tuple[str, ...] = ()  # as they are spelled
    held_out: bool = True
    warnings: tuple[str, ...] = ()


def choose_quality(sheet: Sheet, keymap: KeyMap, metric: str | None) -> QualityKey:
    """Without `metric`: the kind of score that the map prefers, on the log's first data set."""
    scores: list[str] = []
    for each in (keymap, shipped_maps()["other"]):
        scores = scores or [key for key in find(sheet.columns, each.quality) if each.is_score(key)]
    scores = [key for key in scores if not matches(key, keymap.auxiliary)] or scores
    key = _asked_for(sheet, keymap, metric, scores) if metric else next(iter(scores), None)
    if key is None:
        return QualityKey()
    others = tuple(sheet.keys[other] for other in scores if other != key)
    held_out = key in scores or matches(key, _HELD_OUT)
    warnings = []
    if not held_out:
        warnings.append(
            f"Training reward ({sheet.keys[key]}) stands in for quality; it is not held-out "
            "evidence."
        )
    if others and not metric:
        warnings.append(
            f"Quality is {sheet.keys[key]}. The log also has {some(others, 6)}; --metric picks one."
        )
    return QualityKey(key, others, held_out, tuple(warnings))


def _asked_for(sheet: Sheet, keymap: KeyMap, metric: str, scores: list[str]) -> str:
    """The whole key, or a part that only one held-out score has."""
    asked = canonical(metric)
    rewards = find(sheet.columns, keymap.counts.reward) if asked == TRAINING_REWARD else []
    if rewards or asked in sheet.columns:
        return rewards[0] if rewards else asked
    found = find(scores, (f"*{metric}*",)) or find(sheet.columns, (f"*{metric}*",))
    if len(found) == 1:
        return found[0]
    where = f"{sheet.files[0]}: "
    if found:
        names = some([sheet.keys[key] for key in found])
        raise InputError(f'{where}"{metric}" fits several keys ({names}); give one in full')
    known = [sheet.keys[key] for key in scores[:50]] + [TRAINING_REWARD]
    known = [name for name in known if name != metric] or list(sheet.keys.values())[:20]
    raise InputError(f'{where}has no metric "{metric}"; {suggest(metric, known)}')
