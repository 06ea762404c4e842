"""Waiting, deadlines, cancellation and threads, so that the layers above are written once."""

from surefoot.runtime.aio import AsyncRuntime
from surefoot.runtime.base import NEVER, Runtime
from surefoot.runtime.blocking import BlockingRuntime
from surefoot.runtime.cancel import CancelToken
from surefoot.runtime.job import Job

__all__ = ["NEVER", "AsyncRuntime", "BlockingRuntime", "CancelToken", "Job", "Runtime"]
