"""Listeners that show what a run does."""

from surefoot.tracing.console import ConsoleTracer

__all__ = ["ConsoleTracer"]
