"""What the release a4d350e offered and stored still works. Its folder is never edited."""

import dataclasses
import inspect
import json
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest

from rolloutbench.cli import cli as commands
from rolloutbench.files.settings import flatten

RELEASE = Path(__file__).with_name("a4d350e")
STUDY = RELEASE / "study"
ARMS = (STUDY / "baseline", STUDY / "april")


def offered(kind):
    lines = (line.partition(" ") for line in (RELEASE / "interface.txt").read_text().splitlines())
    names = [name for head, _, name in lines if head == kind]
    assert names
    return names


@pytest.fixture
def answer(cli):
    def call(*words):
        code, out, err = cli(*words, "--json")
        assert code == 0, err
        return json.loads(out)

    return call


def test_every_flag_is_still_taken():
    taken = {
        f"{name} {flag}"
        for name, command in commands.commands.items()
        for parameter in command.params
        for flag in parameter.opts
    }
    assert set(offered("command")) - taken == set()


@pytest.mark.parametrize("kind", ["methods", "profiles", "protocols", "workloads"])
def test_every_shipped_name_is_still_listed(kind, answer):
    assert set(offered(kind)) - {each["name"] for each in answer("list")[kind]} == set()


def exists(line):
    name, parameter = re.fullmatch(r"([\w.]+)(?:\((\w+)\))?", line).groups()
    above, _, last = name.rpartition(".")
    owner = pkgutil.resolve_name(above)
    if parameter:
        return parameter in inspect.signature(getattr(owner, last)).parameters
    fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
    return hasattr(owner, last) or last in {field.name for field in fields}


def test_every_python_name_and_argument_still_exists():
    assert [line for line in offered("python") if not exists(line)] == []


def keys(value, path):
    yield path
    if isinstance(value, dict):
        for key, each in value.items():
            yield from keys(each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from keys(each, f"{path}[]")


def test_every_json_key_is_still_written(answer):
    calls = [("list",), ("show", STUDY), ("compare", *ARMS)]
    written = {key for call in calls for key in keys(answer(*call), call[0])}
    assert set(offered("json")) - written == set()


def test_the_stored_study_gives_the_released_figures(answer):
    gains = answer("compare", *ARMS)["gains"]
    figures = {f"gain {name}": gain["ratio"] for name, gain in gains.items()}
    for run in answer("show", STUDY)["runs"]:
        figures |= {f"{run['name']} {key}": value for key, value in flatten(run).items()}
    expected = json.loads((RELEASE / "answers.json").read_text())
    assert {key: figures[key] for key in expected} == pytest.approx(expected, rel=1e-9)


def test_the_stored_study_goes_on_with_its_own_command_and_settings(cli, tmp_path):
    study = shutil.copytree(STUDY, tmp_path / "study")
    lost = study / "april" / "seed-1"
    before = json.loads((lost / "run.json").read_text())
    shutil.rmtree(lost)
    kept = (study / "baseline" / "seed-0" / "run.json").read_bytes()
    command = shlex.split(json.loads((study / "study.json").read_text())["command"])

    code, _, err = cli(*command[1:], "--out", study)

    assert code == 0, err
    after = json.loads((lost / "run.json").read_text())
    assert flatten(before["config"]).items() <= flatten(after["config"]).items()
    assert after["methods"] == before["methods"]
    assert (study / "baseline" / "seed-0" / "run.json").read_bytes() == kept
    assert (study / "report.html").exists()
