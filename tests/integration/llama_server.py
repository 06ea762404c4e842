"""A real llama.cpp server with a small model, installed on first use and kept in a cache."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

CACHE = Path.home() / ".cache" / "surefoot-tests"
KEY = "llama-test-key"
CONTEXT_TOKENS = 2048


def _program():
    program = CACHE / "llama" / "bin" / "llama-server"
    if not program.exists():
        if not shutil.which("micromamba"):
            pytest.skip("micromamba is needed to install llama.cpp")
        create = ["micromamba", "create", "-y", "-p", CACHE / "llama", "-c", "conda-forge"]
        subprocess.run([*create, "llama.cpp=*=cpu*"], check=True)
    return program


def _weights(data):
    weights = CACHE / "smol.gguf"
    if not weights.exists():
        partial = weights.with_suffix(f".{os.getpid()}.partial")
        needs = "gguf,safetensors,ml_dtypes,huggingface_hub"
        convert = ["python", data / "real-model" / "to_gguf.py", partial]
        subprocess.run(["uv", "run", "--no-project", "--with", needs, *convert], check=True)
        partial.replace(weights)
    return weights


def _is_ready(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@contextmanager
def running_llama(data, log):
    """Start the server, and give its URL. Sampling is greedy, so its answers repeat."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [_program(), "-m", _weights(data), "--host", "127.0.0.1", "--port", str(port)]
    command += ["-c", str(CONTEXT_TOKENS), "-np", "1", "-t", "1", "--temp", "0"]
    command += ["--jinja", "--api-key", KEY]
    url = f"http://127.0.0.1:{port}"
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            deadline = time.monotonic() + 120
            while not _is_ready(url):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield url
        finally:
            process.kill()
