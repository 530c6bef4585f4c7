"""Finds an engine by its name: a folder of this package, or an installed entry point."""

import pkgutil
from importlib import import_module, metadata

from rolloutbench import engines
from rolloutbench.engines.base import EngineKind
from rolloutbench.errors import InputError, suggest

ENTRY_POINTS = "rolloutbench.engines"


def known() -> dict[str, EngineKind]:
    folders = (each.name for each in pkgutil.iter_modules(engines.__path__) if each.ispkg)
    kinds = [import_module(f"{engines.__name__}.{folder}").ENGINE for folder in folders]
    kinds += [point.load() for point in metadata.entry_points(group=ENTRY_POINTS)]
    return {kind.name: kind for kind in kinds}


def find(name: str) -> EngineKind:
    if name not in (kinds := known()):
        raise InputError(f'unknown engine "{name}": {suggest(name, kinds)}')
    return kinds[name]
