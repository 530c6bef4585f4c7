"""A report's folder. It replaces the files of an earlier report, and no others."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rolloutbench.errors import InputError
from rolloutbench.importers.load import REPORT_FILE, SUMMARY_FILE
from rolloutbench.record.schema import STUDY_FILE
from rolloutbench.record.store import replace_file

MANIFEST = "exports.json"  # lists what a report with exports wrote

_EXPORT = re.compile(
    r"trace\.json|(figures|tables|tables/data)/[\w+=-][\w.+=-]*\.(svg|pdf|csv|tex)"
)
_BASIC = re.compile(rf"{SUMMARY_FILE}|{REPORT_FILE}|report\.md|figures/[^/]*\.svg")


def check_free(out: Path, names: Iterable[str], own_study: bool) -> None:
    """`own_study` says that `out` holds the very study that is being reported."""
    if (out / STUDY_FILE).exists() and not own_study:
        raise _refusal(out, "holds a study, whose own report would be lost")
    summary = _read(out / SUMMARY_FILE)
    reported = own_study or {"protocol", "arms", "checklist"} <= set(summary)
    listed = _listed(out)
    for name in (*names, MANIFEST):
        ours = name in listed or (reported and _BASIC.fullmatch(name))
        if (out / name).is_dir() or ((out / name).exists() and not ours):
            raise _refusal(out, f"already has a {name} that is not from a report")
        for parent in (out / name).parents:
            if parent.exists() and not parent.is_dir():
                raise _refusal(parent, "is a file")


def has_exports(out: Path) -> bool:
    return bool(_listed(out))


def write_files(out: Path, files: Mapping[str, str | bytes]) -> None:
    for name, content in files.items():
        data = content.encode("utf-8", "replace") if isinstance(content, str) else content
        replace_file(out / name, partial(Path.write_bytes, data=data))


def write_listed(out: Path, files: Mapping[str, str | bytes]) -> None:
    """Files that only the earlier report had are removed, since they would now mislead."""
    for name in _listed(out) - {*files, MANIFEST}:
        if _EXPORT.fullmatch(name):
            (out / name).unlink(missing_ok=True)
    manifest = json.dumps({"rolloutbench_report": sorted(files)}, indent=2) + "\n"
    try:
        write_files(out, {MANIFEST: manifest, **files})
    except PermissionError as error:
        raise InputError(f"{error.filename}: {error.strerror}; choose another --out") from None


def _listed(out: Path) -> set[str]:
    names = _read(out / MANIFEST).get("rolloutbench_report")
    return {MANIFEST, *map(str, names)} if isinstance(names, list) else set()


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def _refusal(place: Path, problem: str) -> InputError:
    return InputError(f"{place} {problem}. Nothing was changed; choose another --out")
