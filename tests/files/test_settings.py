import pytest

from rolloutbench.errors import InputError
from rolloutbench.files.settings import StrictModel, override, parse_assignment, read_toml, validate


class Claim(StrictModel):
    name: str
    at_least: float = 1.0
    seeds: int | list[int] = 3


class Claims(StrictModel):
    claim: tuple[Claim, ...]


def refusal(call, *arguments):
    with pytest.raises(InputError) as caught:
        call(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "b", "at_lest": 2}, 'unknown key "claim[2].at_lest"; did you mean "at_least"?'),
        ({"name": "b", "at_least": "x"}, 'claim[2].at_least is "x"; it should be a valid number'),
        ({"name": "b", "at_least": True}, "claim[2].at_least is true; it should be a number"),
        ({"name": "b", "seeds": [1, True]}, "claim[2].seeds[2] is true; it should be a number"),
        ({"name": "b", "seeds": "x"}, 'claim[2].seeds is "x"; it should be a valid integer'),
        ({"name": "b", "NAME": "c"}, "claim[2].name is given twice; keep one"),
        ({}, "claim[2].name is missing; add it"),
    ],
)
def test_a_problem_in_a_list_of_tables_names_its_entry(entry, message):
    assert refusal(validate, Claims, {"claim": [{"name": "a"}, entry]}, "f") == f"f: {message}"


def test_single_brackets_for_a_list_of_tables_are_explained():
    assert "[[claim]]" in refusal(validate, Claims, {"claim": {"name": "a"}}, "f")


def test_a_key_above_its_table_is_pointed_there():
    assert '"claim.at_least"' in refusal(validate, Claims, {"at_least": 1, "claim": []}, "f")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 1\n\nb = hello\n", "line 3 is not valid TOML"),
        ('a = "C:\\data\\x"\n', "single quotes"),
        ("a = 1\na = 2\n", "once"),
        ("```toml\na =\u00a01\n```\n", "no-break spaces"),
        ("a = [1,\n", "line 1"),
        ("a = " + "9" * 5000, "line 1"),
        ("a = " + "[" * 17 + "]" * 17, "limit of 16 levels"),
        ("a = " + "[" * 50_000, "limit of 16 levels"),
        ("a" + ".a" * 200_000 + " = 1", "limit of 16 levels"),
        ("#" * (2**20 + 1), "limit of 1 MiB"),
    ],
    ids=lambda value: value[:16],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, message):
    (tmp_path / "f.toml").write_text(text)
    assert message in refusal(read_toml, tmp_path / "f.toml")


@pytest.mark.parametrize(
    ("text", "value"),
    [("k=4", 4), ("k=1e-6", 1e-6), ("k=true", True), ("k=[1, 2]", [1, 2]), ("k=a=b", "a=b")],
)
def test_an_assignment_is_toml_where_it_can_be(text, value):
    assert parse_assignment(text) == ("k", value)


@pytest.mark.parametrize("text", ["steps", "=4", "train..steps=4"])
def test_an_assignment_needs_a_key_and_an_equals_sign(text):
    assert "KEY=VALUE" in refusal(parse_assignment, text)


def test_an_override_leaves_the_original_alone():
    settings = {"A": {"b": 1}}
    assert override(settings, {"a.B": 2}) == {"A": {"b": 2}}
    assert settings == {"A": {"b": 1}}


def test_an_override_cannot_reach_inside_a_value():
    assert "not a table" in refusal(override, {"model": "m"}, {"model.name": "x"})
