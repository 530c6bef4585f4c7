"""Gathers what the GPU check needs besides torch and transformers.

Each wheel loses the parts that the check never loads, and is compressed again with LZMA. The result
serves the check alone: it is unpacked into a temporary folder, and never installed.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from zipfile import ZIP_LZMA, ZipFile
from zipfile import Path as ZipPath

from packaging.requirements import Requirement
from packaging.tags import sys_tags
from packaging.utils import canonicalize_name, parse_wheel_filename

from gpu_check import ROOT, WHEELHOUSE

MAX_BYTES = 60_000_000
PRESENT = {"torch", "transformers", "numpy", "safetensors"}  # wherever the first two are
TOOLS = ["pytest", "nvidia-ml-py"]
ON_TORCH = ["peft", "accelerate"]  # fetched without their dependencies, which the rest covers
# Packages for the Python API and for other trainers' logs, and the module of each.
UNUSED = {"pandas": "pandas", "protobuf": "google.protobuf", "tensorboardx": "tensorboardX"}
_SCIPY = "cluster datasets fftpack integrate interpolate io ndimage odr signal stats"
_ARROW = "flight substrait s3 azure gcs"
_GLIBC = (17, 24, 26, 27, 28)  # pip matches each minor version exactly

LEFT_OUT = re.compile(
    rf"""
    .*/tests/ | .*\.(pyi|pyx|pxd|pxi|h|c|cc|cpp|a)$
    | (pyarrow|pillow\.libs)/lib[\w-]+\.so | pyarrow/_({"|".join(_ARROW.split())})
    | scipy/({"|".join(_SCIPY.split())})/
    | matplotlib/mpl-data/(sample_data|images)/
    | matplotlib/mpl-data/fonts/ttf/(STIX|cm|DejaVuSerif|DejaVuSansMono)
    | PIL/_(avif|webp|imagingcms)
    | (fontTools|rapidfuzz)/.*\.so$  # each has the same in Python
    """,
    re.VERBOSE,
)
_HIDING = """\
from importlib.machinery import PathFinder

def find_spec(cls, name, *rest, find=PathFinder.find_spec, **more):
    return None if name in {!r} else find(name, *rest, **more)

PathFinder.find_spec = classmethod(find_spec)
"""


def requirements() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    used = [each for each in project["dependencies"] if _name(each) not in UNUSED]
    return [*used, *TOOLS, *ON_TORCH]


def build(folder: Path, python: str, machine: str) -> int:
    """Replaces the folder's wheels, and gives their size in bytes."""
    wanted = [each for each in requirements() if _name(each) not in {*PRESENT, *ON_TORCH}]
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in _GLIBC)]
    with tempfile.TemporaryDirectory() as whole:
        download = [
            *(sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"),
            *("--only-binary=:all:", f"--python-version={python}", f"--dest={whole}"),
            *(f"--platform={each}_{machine}" for each in platforms),
            f"--constraint={ROOT / 'constraints.txt'}",
        ]
        subprocess.run([*download, *wanted], check=True)
        subprocess.run([*download, "--no-deps", *ON_TORCH], check=True)
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob("*.whl"):
            old.unlink()
        wheels = [
            w for w in Path(whole).iterdir() if parse_wheel_filename(w.name)[0] not in PRESENT
        ]
        with ThreadPoolExecutor() as pool:
            return sum(pool.map(lambda wheel: shrink(wheel, folder / wheel.name), wheels))


def shrink(wheel: Path, target: Path) -> int:
    """A library that is left out comes back if one that is kept links to it."""
    with ZipFile(wheel) as whole, ZipFile(target, "w") as small:
        spare = set(filter(LEFT_OUT.match, whole.namelist()))
        waiting = [name for name in whole.namelist() if name not in spare]
        while waiting:
            content = whole.read(name := waiting.pop())
            small.writestr(whole.getinfo(name), content, ZIP_LZMA)
            if content.startswith(b"\x7fELF"):
                libraries = (each for each in spare if Path(each).match("lib*.so*"))
                linked = {each for each in libraries if f"{Path(each).name}\0".encode() in content}
                waiting += sorted(linked)
                spare -= linked
    return target.stat().st_size


def unpack(folder: Path, site: Path, needed: Iterable[str]) -> tuple[list[str], list[str]]:
    """Gives the packages that were unpacked, and the requirements that nothing meets.

    What this Python has in a good version stays, as its other packages may need the whole of it.
    """
    ours, wheels = set(sys_tags()), {}
    for wheel in folder.glob("*.whl"):
        name, _, _, tags = parse_wheel_filename(wheel.name)
        if tags & ours:
            wheels[str(name)] = wheel
    unpacked, lacking, waiting = set(), set(), list(needed)
    while waiting:
        requirement = Requirement(text := waiting.pop())
        if _name(text) in unpacked or _is_met(requirement):
            continue
        if _name(text) not in wheels:
            lacking.add(f"{requirement.name}{requirement.specifier}")
            continue
        unpacked.add(_name(text))
        with ZipFile(wheels[_name(text)]) as archive:
            archive.extractall(site)
            info = next(each for each in ZipPath(archive).iterdir() if each.suffix == ".dist-info")
            waiting += metadata.PathDistribution(info).requires or []
    return sorted(unpacked), sorted(lacking)


def hide_absent_modules(site: Path) -> None:
    """So that a rehearsal fails on an import that the wheelhouse could not serve."""
    absent = [*UNUSED.values(), *(f"scipy.{each}" for each in _SCIPY.split())]
    absent += [f"pyarrow._{each}{end}" for each in _ARROW.split() for end in ("", "fs")]
    site.mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(_HIDING.format(absent), encoding="utf-8")


def _is_met(requirement: Requirement) -> bool:
    if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
        return True
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m gpu_check.wheelhouse", description=__doc__)
    parser.add_argument("--python", required=True, help="the version on the machine with the GPU")
    parser.add_argument("--machine", required=True, help="its processor, as `uname -m` names it")
    parser.add_argument("--out", type=Path, default=WHEELHOUSE)
    asked = parser.parse_args()
    try:
        size = build(asked.out, asked.python, asked.machine)
    except subprocess.CalledProcessError:
        sys.exit("pip could not fetch the wheels, for the reason above")
    print(f"{asked.out}: {size / 1e6:.1f} MB, for Python {asked.python} on {asked.machine} Linux")
    if size > MAX_BYTES:
        sys.exit(f"That is over {MAX_BYTES / 1e6:.0f} MB; add to LEFT_OUT in {Path(__file__).name}")


if __name__ == "__main__":
    main()
