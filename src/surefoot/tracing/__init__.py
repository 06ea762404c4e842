"""Listeners that show what a run does."""

from surefoot.tracing.console import ConsoleTracer
from surefoot.tracing.otel import OpenTelemetryTracer

__all__ = ["ConsoleTracer", "OpenTelemetryTracer"]
