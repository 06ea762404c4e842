"""The chaos run: a short form by default, and all of it with the integration tests."""

import pytest
from abuse_support import HERE, in_child

ENDINGS = """answered executed approval_required aborted deadline_exceeded timeout_error
    tool_execution_error provider_error incomplete_stream output_truncated unknown not_started"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("runs", [700, pytest.param(20_000, marks=pytest.mark.integration)])
def test_no_promise_breaks(runs):
    printed = in_child(HERE / "chaos.py", "--runs", runs, timeout=100 + runs / 30)
    assert [each for each in ENDINGS.split() if f"'{each}'" not in printed] == []
