"""Langfuse, both ways. The SDK is an extra, and slow, so it loads with the first connection."""

from samecase.langfuse.connection import connect, connected
from samecase.langfuse.settings import Keys, LangfuseTable, ServerError

__all__ = ["Keys", "LangfuseTable", "ServerError", "connect", "connected"]
