"""Reads users' logs, from files or from memory, as chunks of finite numbers. docs/logs.md has the rules."""

from adaptgen.logs.log import Chunk, Log, open_log
from adaptgen.logs.matching import Signal

__all__ = ["Chunk", "Log", "Signal", "open_log"]
