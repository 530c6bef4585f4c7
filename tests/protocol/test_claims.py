import json
from dataclasses import replace
from pathlib import Path

import pytest

from rolloutbench.errors import InputError, RunError
from rolloutbench.methods.april import April
from rolloutbench.protocol.claims import check_claims

METHODS = """
from rolloutbench.methods import Method

class Half(Method):
    def __init__(self, keep: int = 2):
        self.count = keep

    def select(self, group, rollouts):
        return rollouts[: self.count]

class Idle(Method):
    pass

class Broken(Method):
    def select(self, group, rollouts):
        raise KeyError("oops")
"""
SMALL = """
gain = "step"
at_least = 1
clock = "virtual"
devices = 2
seeds = 2
steps = 1
set.train.eval_every = 0
set.data.train_limit = 8
set.rollout = { prompts_per_step = 2, group_size = 4, max_new_tokens = 16 }
"""


@pytest.fixture
def write(tmp_path):
    (tmp_path / "mine.py").write_text(METHODS)

    def claims(*bodies, small=SMALL):
        text = (f'[[claim]]\nname = "{i}"\n{body}\n{small}' for i, body in enumerate(bodies))
        (tmp_path / "claims.toml").write_text("".join(text))
        return tmp_path / "claims.toml"

    return claims


def arms(folder):
    return sorted(path.parent.parent.name for path in folder.rglob("seed-0/run.json"))


def test_claims_with_equal_settings_share_runs_and_no_check_reuses_another(cli, write, tmp_path):
    half = 'method = "mine.py:Half"'
    claims = write(half, half, f"{half}\nset.Half.keep = 3", 'method = "mine.py:Idle"')
    here, out = Path.cwd(), tmp_path / "kept"
    code, text, err = cli("check", claims, "--json", "--out", out)
    first, again, milder, idle = json.loads(text)["claims"]
    assert first["gain"] == again["gain"] and first["mode"] == "emulated"
    assert first["gain"]["ratio"] > milder["gain"]["ratio"] > 1
    assert (code, idle["verdict"]) == (1, "fail") and "never acted" in idle["reasons"][0]
    assert arms(out) == ["2-Half", "Half", "Idle", "baseline"]
    assert str(out) in err and Path.cwd() == here

    check_claims(write(half), out)
    assert arms(out).count("baseline") == 2


def test_a_baseline_method_takes_the_parameters_that_the_candidate_has(write):
    body = 'method = "mine.py:Half+lpt"\nbaseline_method = "mine.py:Half"\nset.Half.keep = 3'
    (outcome,) = check_claims(write(body))
    baseline = outcome.runs[0].setup.methods
    assert [(method.name, method.params) for method in baseline] == [("Half", {"keep": 3})]
    assert not outcome.runs[0].folder.exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('method = "tailsive"\ngain = "step"', 'did you mean "tailsieve"'),
        ('method = "pods"\ngain = "step"\nworkload = "gone.toml"', "no such workload"),
        ('method = "pods"\ngain = "step"\nmetric = "rewards"', 'did you mean "reward"'),
        ('method = "pods"\ngain = "money"', "needs prices"),
        ('method = "pods"\ngain = "system"\nset.train.eval_every = 0', "eval_every is 0"),
        ('method = "pods"\ngain = "to_quality"\nmetric = "reward"', "add quality"),
        ('method = "one-step-off"\ngain = "rollout"', "only a wait"),
    ],
)
def test_every_claim_is_validated_before_any_is_measured(write, body, message):
    claims = write(
        'method = "pods"\ngain = "step"', body, small='at_least = 1\nclock = "virtual"\n'
    )
    with pytest.raises(InputError, match=rf"claim\[2\].*{message}"):
        check_claims(claims, run=lambda study: pytest.fail("a study was started"))


def test_a_run_that_breaks_gives_no_verdict(write):
    with pytest.raises(RunError, match=r"(?s)oops.*no verdict"):
        check_claims(write('method = "mine.py:Broken"'))


@pytest.mark.slow
def test_a_broken_method_fails_the_projects_own_claim(cli, tmp_path, monkeypatch):
    claims = (Path(__file__).parents[2] / "results" / "claims.toml").read_text().split("[[claim]]")
    (claim,) = (each for each in claims if 'method = "april"' in each)
    path = tmp_path / "claims.toml"
    path.write_text("[[claim]]" + claim.replace("steps = 12", "steps = 4"))
    plan = April.plan
    monkeypatch.setattr(April, "plan", lambda self, view: replace(plan(self, view), spare=1))
    code, out, _ = cli("check", path, "--json")
    (result,) = json.loads(out)["claims"]
    assert (code, result["verdict"]) == (1, "fail")
    assert result["gain"]["high"] < result["at_least"]
