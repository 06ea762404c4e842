"""`nox` runs the checks that need nothing but Python. `nox -l` lists the rest."""

import os
import subprocess

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
nox.options.error_on_missing_interpreters = True

EVERYTHING = ("-e", ".[mcp,otel,postgres]", "--group", "test")
CATALOGUE = "spec/errors.yaml"
GENERATE = (
    *("python", "-m", "surefoot_codegen", CATALOGUE),
    *("--python", "src/surefoot/errors/generated.py"),
    *("--markdown", "docs/error-reference.md"),
    *("--schema", "spec/catalogue.schema.json"),
)
MATRIX = ("python", "spec/outcomes.py")


@nox.session
def lint(session):
    """Style, types, import layers, and generated files that are stale."""
    session.install(*EVERYTHING)
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")
    session.run(*GENERATE, "--check")
    session.run(*MATRIX, "--check")


@nox.session
def tests(session):
    """The tests that need no server but their own."""
    session.install(*EVERYTHING)
    session.run("pytest", "-q", *session.posargs)


@nox.session(default=False)
def codegen(session):
    """Write everything that is generated from the error catalogue."""
    session.install("-e", ".")
    session.run(*GENERATE)
    session.run(*MATRIX)


@nox.session(default=False)
def breaking(session):
    """Refuse catalogue changes that would break callers: since a given commit, or the parent."""
    session.install("-e", ".")
    base = session.posargs[0] if session.posargs else "HEAD^"
    old = os.path.join(session.create_tmp(), "errors.yaml")
    with open(old, "wb") as file:
        shown = subprocess.run(["git", "show", f"{base}:{CATALOGUE}"], stdout=file)
    if shown.returncode:  # a first commit, or a shallow clone
        (session.error if session.posargs else session.skip)(f"{base} has no catalogue here")
    session.run("surefoot-codegen", CATALOGUE, "--against", old)


@nox.session(default=False)
def integration(session):
    """Against real PostgreSQL, llama.cpp, MCP servers, Jupyter, pyright and installed wheels."""
    session.install(*EVERYTHING, "--group", "integration", "--group", "embeddings")
    session.run("pytest", "-q", "-m", "integration", *session.posargs)


@nox.session(default=False, python=["3.11", "3.12", "3.13"])
def versions(session):
    """The tests on each Python; on the oldest, with the lowest dependencies that we declare."""
    session.install(*EVERYTHING)
    if session.python == "3.11":
        declared = nox.project.load_toml("pyproject.toml")["project"]
        needs = declared["dependencies"] + sum(declared["optional-dependencies"].values(), [])  # noqa: RUF017
        lowest = [need.split(",")[0].replace(">=", "==") for need in needs]
        session.install(*lowest, "opentelemetry-sdk")  # its version must match the API's
    session.run("pytest", "-q", *session.posargs)


@nox.session(default=False)
def benchmarks(session):
    """CPU beside other frameworks, which are installed only here, and the smaller benchmarks."""
    session.install(*EVERYTHING, "--group", "peers", "--compile-bytecode")
    chart = ("--chart", "docs/performance.svg")
    session.run("python", "benchmarks/compare.py", *(session.posargs or chart))
    if not session.posargs:
        for name in ("shares", "router", "mcp_overhead", "codegen"):
            session.run("python", f"benchmarks/{name}.py")
