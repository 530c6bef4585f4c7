"""Keeps the folders of the machine that ran a study out of what is shared."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from enum import Enum
from typing import Any

from pydantic import BaseModel

from rolloutbench.analysis.checklist import Difference

_ROOT = r"(?:~|\.\.|[A-Za-z]:)?[/\\]"
_FOLDERS_IN_TEXT = re.compile(
    rf"""(?:^|(?<=[\s=+,(\['"])){_ROOT}(?:[^\s/\\'"<>]+[/\\])+(?=\w|\.)"""
)
_FOLDERS_IN_VALUE = re.compile(rf"(?:^|(?<=[=+])){_ROOT}[^+]*[/\\](?=[^/\\+])")
_ELIDED = ".../"


def without_paths(content: Any) -> Any:
    """Text, or a result with text, in which each path from a root keeps only its last part."""
    if isinstance(content, str) and not isinstance(content, Enum):
        return _FOLDERS_IN_TEXT.sub(_ELIDED, content)
    if is_dataclass(content) and not isinstance(content, type):
        return replace(content, **without_paths(vars(content)))
    if isinstance(content, BaseModel):
        return content.model_copy(update=without_paths(dict(content)))
    if isinstance(content, Mapping):
        return {without_paths(key): without_paths(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return type(content)(map(without_paths, content))
    return content


def shareable_command(command: str) -> str:
    """Cut by argument, because a quoted path may hold spaces."""
    try:
        arguments = shlex.split(command)
    except ValueError:
        return without_paths(command)
    return shlex.join(_FOLDERS_IN_VALUE.sub(_ELIDED, argument) for argument in arguments)


def shareable_setting(value: Any) -> Any:
    return _FOLDERS_IN_VALUE.sub(_ELIDED, value) if isinstance(value, str) else value


def shareable_difference(found: Difference) -> Difference:
    sides = (list(map(shareable_setting, side)) for side in (found.baseline, found.candidate))
    return Difference(found.key, *sides)
