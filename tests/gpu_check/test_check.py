"""The check's own conduct, on stages that take no time. `make gpu-rehearsal` runs the real ones."""

import json
import sys
from zipfile import ZipFile

import psutil
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from gpu_check import ROOT, wheelhouse
from gpu_check import __main__ as command
from gpu_check.stages import Stage, stages
from rolloutbench.cli import cli as group


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Each stage is a module with the source given. Gives the exit code and the report's rows."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(wheelhouse, "requirements", list)
    monkeypatch.setattr(command, "_answer", lambda words: "unknown")

    def run(sources, *flags, **more):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        made = [Stage(name, [name], 0, **more.get(name, {})) for name in sources]
        monkeypatch.setattr(command, "stages", lambda rehearsal: made)
        code = command.main(["--out", str(tmp_path / "out"), *flags])
        lines = (tmp_path / "out" / "README.md").read_text().splitlines()
        rows = [[cell.strip() for cell in line.split("|")] for line in lines if line[:2] == "| "]
        return code, {row[1]: (row[2], row[4]) for row in rows[2:]}

    return run


def test_it_goes_on_past_a_failure_and_exits_with_1(check, tmp_path):
    sources = {"first": "raise SystemExit('out of memory')", "second": "print('fine')"}
    assert check(sources, second={"keeps": {"kept.txt": "output"}}) == (
        1,
        {"first": ("failed", "exit code 1: out of memory"), "second": ("passed", "")},
    )
    assert (tmp_path / "out" / "kept.txt").read_text() == "fine\n"


def test_a_second_check_replaces_the_first_and_its_log_names_no_folder(check, tmp_path):
    check({"first": "print('earlier')"})
    source = "import os, gpu_check; print(os.path.abspath('a'), gpu_check.__file__)"
    assert check({"first": source})[0] == 0
    log = (tmp_path / "out" / "log.txt").read_text()
    assert log.strip() == "$ python -m first\nSCRATCH/a ./gpu_check/__init__.py"


def test_a_folder_that_holds_something_else_is_left_alone(check, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "README.md").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        check({"first": ""})
    assert (tmp_path / "out" / "README.md").read_text() == "mine"


def test_a_stage_that_hangs_is_ended_and_one_left_without_time_is_skipped(check):
    before = psutil.Process().children()
    code, rows = check({"first": "import time; time.sleep(600)", "second": ""}, "--limit", "1")
    assert (code, rows["first"][0], rows["second"][0]) == (1, "failed", "skipped")
    assert psutil.Process().children() == before


def test_without_a_gpu_nothing_runs_on_the_cpu_in_its_place(check):
    found = json.dumps({"devices": [{"name": "cpu"}], "problems": []})
    doctor = stages(rehearsal=False)[0]
    as_doctor = {"keeps": doctor.keeps, "fault": doctor.fault}
    code, rows = check({"first": f"print({found!r})", "second": ""}, first=as_doctor)
    assert (code, rows["first"], rows["second"][0]) == (
        1,
        ("failed", "torch sees no GPU"),
        "skipped",
    )


def test_one_skipped_test_fails_the_check(check):
    xml = "<testsuite><testcase/><testcase><skipped/></testcase></testsuite>"
    as_tests = {"fault": stages(rehearsal=False)[1].fault}
    code, rows = check({"first": f"open('tests.xml', 'w').write({xml!r})"}, first=as_tests)
    assert (code, rows["first"]) == (1, ("failed", "1 skipped"))


def test_the_commands_that_only_a_gpu_runs_parse():
    ours = [each.words[1:] for each in stages(rehearsal=False) if each.words[0] == "rolloutbench"]
    parsed = [group.commands[name].make_context(name, rest).params for name, *rest in ours]
    assert [each["config"].name for each in parsed[2:]] == ["1.5b.json", "7b.json"]


@pytest.mark.parametrize(("size", "parameters"), [("1.5b", 1_543_714_304), ("7b", 7_615_616_512)])
def test_the_models_have_the_sizes_of_qwen_2_5(size, parameters):
    config = AutoConfig.from_pretrained(ROOT / "gpu_check" / "models" / f"{size}.json")
    with torch.device("meta"):
        assert AutoModelForCausalLM.from_config(config).num_parameters() == parameters


def wheel(folder, name, tag="py3-none-any", needs=(), files=()):
    whole = folder / "whole.zip"
    with ZipFile(whole, "w") as archive:
        lines = [f"Name: {name}", "Version: 999", *(f"Requires-Dist: {each}" for each in needs)]
        archive.writestr(f"{name}-999.dist-info/METADATA", "\n".join(lines))
        for file in ("__init__.py", *files):
            archive.writestr(f"{name}/{file}", "")
    wheelhouse.shrink(whole, folder / f"{name}-999-{tag}.whl")


def test_only_what_is_missing_or_too_old_comes_from_the_wheelhouse(tmp_path):
    needs = ["click>=999", "rich", "for_an_extra; extra == 'docs'"]
    wheel(tmp_path, "only_here", needs=needs, files=["tests/test_it.py", "header.h"])
    for name in ("click", "rich", "unasked"):
        wheel(tmp_path, name)
    other = f"cp3{sys.version_info.minor + 1}"
    wheel(tmp_path, "other_python", f"{other}-{other}-manylinux2014_x86_64")
    found = wheelhouse.unpack(tmp_path, tmp_path / "site", ["only-here", "other-python>=1"])
    assert found == (["click", "only-here"], ["other-python>=1"])
    assert [each.name for each in (tmp_path / "site" / "only_here").iterdir()] == ["__init__.py"]


def test_a_wheel_keeps_every_library_that_its_modules_link_to(tmp_path):
    links = {
        "lib.cpython-312.so": "libarrow_python.so.1",
        "libarrow_python.so.1": "libarrow_substrait.so.1",
        "libarrow_substrait.so.1": "",
        "libarrow_python.so": "",
        "_flight.cpython-312.so": "libarrow_flight.so.1",
        "libarrow_flight.so.1": "",
    }
    with ZipFile(tmp_path / "whole.whl", "w") as whole:
        for name, linked in links.items():
            whole.writestr(f"pyarrow/{name}", f"\x7fELF\0{linked}\0")
    wheelhouse.shrink(tmp_path / "whole.whl", tmp_path / "small.whl")
    with ZipFile(tmp_path / "small.whl") as small:
        assert small.namelist() == [f"pyarrow/{name}" for name in list(links)[:3]]
