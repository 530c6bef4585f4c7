"""The manual's commands parse, its quick ones run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from rolloutbench.cli import cli as group

ROOT = Path(__file__).parents[1]
PAGES = [
    *sorted(ROOT.glob("*.md")),
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "results" / "README.md",
]
SLOW = {"calibrate", "check"}  # .ci/run checks the claims itself
NEEDS_MORE = re.compile(r"gsm8k|longcot|\bray\b|vllm")


def commands():
    found = []
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            lines = block.replace("\\\n", " ").splitlines()
            found += [line for line in lines if line.startswith("rolloutbench ")]
    return sorted({tuple(shlex.split(line, comments=True)[1:]) for line in found})


def is_quick(words):
    """It is not, if it names a file that the reader must bring, or needs a download or an extra."""
    files = [word.partition("::")[0] for word in words]
    files = [name for name in files if re.search(r"/|\.(csv|toml|log|py|parquet|jsonl|gz)\b", name)]
    if "--out" in words:
        files = [name for name in files if name != words[words.index("--out") + 1]]
    at_hand = all(name.startswith("results/") and (ROOT / name).exists() for name in files)
    return (
        at_hand and "-" not in words and words[0] not in SLOW and not NEEDS_MORE.search(str(words))
    )


@pytest.mark.parametrize("words", commands(), ids=" ".join)
def test_a_command_parses_and_a_quick_one_runs(words, cli, tmp_path, monkeypatch):
    options = group.commands[words[0]].make_context(words[0], list(words[1:])).params
    if not is_quick(words):
        return
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results").symlink_to(ROOT / "results")
    more = ["--out", "out"] if options.get("out") else []
    if words[0] == "run":  # planned and checked, with no estimate and no training
        monkeypatch.setattr("rolloutbench.protocol.estimate.estimate", lambda study: None)
        more.append("--dry-run")
    code, _, err = cli(*words, *more)
    assert code == 0, err


def test_the_manual_shows_quick_commands_of_several_kinds():
    assert {words[0] for words in commands() if is_quick(words)} >= {"list", "run", "compare"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in slugs, target
