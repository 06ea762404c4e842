import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

BENCHMARK = Path(__file__).parents[1] / "benchmarks" / "routing.py"


@pytest.fixture(scope="session")
def routing():
    """The functions of the routing benchmark, so that tests check the figures it prints."""
    return SimpleNamespace(**runpy.run_path(str(BENCHMARK)))
