import subprocess
import sys
from pathlib import Path
from typing import get_args

from surefoot import ExecutionResult

EXAMPLE = Path(__file__).parents[2] / "examples" / "refund_desk.py"


def test_it_ends_in_each_outcome_and_pays_each_refund_once():
    command = [sys.executable, "-W", "error", EXAMPLE]
    ran = subprocess.run(command, capture_output=True, text=True, env={})
    assert (ran.returncode, ran.stderr) == (0, "")
    *outcomes, reconciled, total = ran.stdout.splitlines()
    assert {line.split()[0] for line in outcomes} == {k.status for k in get_args(ExecutionResult)}
    assert reconciled == "The bank says that the refund on 1045 is completed"
    assert total == "Paid out 26000 cents in 3 refunds"
