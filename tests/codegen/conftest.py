import importlib.util
import itertools
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from surefoot_codegen.cli import main

_module_numbers = itertools.count()


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def payments_text():
    return (Path(__file__).parent / "payments.yaml").read_text("utf-8")


@pytest.fixture
def codegen(tmp_path, monkeypatch, capsys):
    """`codegen(catalogue, *options)` runs the command on `errors.yaml` in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(catalogue, *options):
        data = catalogue if isinstance(catalogue, bytes) else catalogue.encode()
        Path("errors.yaml").write_bytes(data)
        status = main(["errors.yaml", *options])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def generate(codegen, monkeypatch):
    """`generate(catalogue)` gives the imported module; `out.md` and `out.json` are written too."""

    def run(catalogue):
        name = f"generated_{next(_module_numbers)}"
        others = ("--markdown", "out.md", "--json", "out.json")
        result = codegen(catalogue, "--python", f"{name}.py", *others)
        assert result.status == 0, result.err
        spec = importlib.util.spec_from_file_location(name, Path(f"{name}.py").resolve())
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)
        spec.loader.exec_module(module)
        return module

    return run


@pytest.fixture
def payments(generate, payments_text):
    return generate(payments_text)
