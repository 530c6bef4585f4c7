import pytest

from profiles import make
from rolloutbench import shipped
from rolloutbench.config import load_workload
from rolloutbench.run.choice import choose_resources
from rolloutbench.virtual.profile import load_profile


def test_the_shipped_gpu_profiles_are_those_of_the_formula(tmp_path):
    make.main(tmp_path)
    made = sorted(tmp_path.iterdir())
    assert len(made) == 12
    for path in made:
        assert path.read_text() == shipped.locate("profile", path.stem).read_text()
        assert load_profile(path.stem).estimated


def test_an_h100_reads_a_7b_model_in_six_and_a_half_milliseconds():
    profile = load_profile("h100-7b")
    # 15.2 GB at 70% of 3.35 TB/s, and 1 ms; 52.8 GB of cache at 56 KiB a token.
    assert profile.device["H100"].pass_s == pytest.approx(0.0075, rel=0.01)
    assert profile.kv_tokens["H100"] == pytest.approx(920_000, rel=0.01)


def test_an_emulated_study_says_that_its_profile_is_an_estimate():
    resources = choose_resources(load_workload("tiny"), 2, "virtual", profile="h100-7b")
    assert any("estimate" in warning for warning in resources.warnings)
