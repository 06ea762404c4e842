"""The manual is true: its examples run, its links lead somewhere, and every name is described."""

import inspect
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from surefoot import providers
from surefoot.testing import call, http_error, skip_backoff

ROOT = Path(__file__).parent.parent
PAGES = sorted((ROOT / "docs").glob("*.md"))
VENDORS = ("OPENAI", "ANTHROPIC", "GOOGLE", "OPENROUTER", "GROQ", "MISTRAL", "DEEPSEEK", "XAI")
PUBLIC = ("", ".errors", ".providers", ".stores", ".testing", ".tracing", ".mcp")


def code_of(page):
    return "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```$", page.read_text(encoding="utf-8")))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page), encoding="utf-8")
    keys = {f"{vendor}_API_KEY": "not-a-real-key" for vendor in VENDORS}
    ran = subprocess.run(
        [sys.executable, "-W", "error", "page.py"],
        cwd=tmp_path,
        env=os.environ | keys,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr


def test_the_readme_example_refunds_once_across_an_outage(serve, capsys):
    outage = [http_error(503, code="server_is_overloaded")] * 3
    primary = serve(call("refund", order_id="1042", cents=500), *outage, "Done.")
    backup = serve(http_error(529), repeat=True)
    models = {
        "primary": providers.openai("gpt-5", base_url=primary.url, api_key="x"),
        "backup": providers.anthropic("claude-opus-5", base_url=backup.url, api_key="x"),
    }
    code = code_of(ROOT / "README.md")
    code = code.replace('"openai:gpt-5"', "primary").replace('"anthropic:claude-opus-5"', "backup")
    with skip_backoff():
        exec(code, models)
    assert capsys.readouterr().out == "overloaded False completed\nDone.\n"
    assert [each.status for each in models["agent"].store.operations()] == ["executed"]


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("module", PUBLIC)
def test_every_public_class_and_function_has_a_docstring(module):
    module = import_module(f"surefoot{module}")
    public = {name: getattr(module, name) for name in module.__all__}
    for name, kind in list(public.items()):
        if inspect.isclass(kind):
            own = {key: getattr(kind, key) for key in vars(kind) if not key.startswith("_")}
            public |= {f"{name}.{key}": value for key, value in own.items()}
    described = {
        name: value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)
        for name, value in public.items()
        if inspect.isclass(value) or inspect.isfunction(value)
    }
    assert [name for name, text in described.items() if not text] == []
