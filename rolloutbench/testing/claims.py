"""Claims as an assertion, for pytest or any other test runner."""

from pathlib import Path


def assert_claims(
    path: str | Path, *, allow_inconclusive: bool = False, out: str | Path | None = None
) -> None:
    """Judge a claims file as `rolloutbench check` does, and raise AssertionError unless all pass.

    `out` keeps the runs that are measured afresh. A mistake in the file raises InputError.
    """
    from rolloutbench.protocol.claims import check_claims
    from rolloutbench.report.claims import as_text, check_result

    __tracebackhide__ = True  # pytest then points at the caller's line
    summary = check_result(check_claims(Path(path), None if out is None else Path(out)))
    if summary.verdict not in (["pass", "inconclusive"] if allow_inconclusive else ["pass"]):
        raise AssertionError(f"{path}: {summary.verdict}\n\n{as_text(summary)}")
