"""samecase's own requests to a model, for judges and simulated users."""

from samecase.chat.client import Chat, require_provider
from samecase.chat.connection import ConnectionTable
from samecase.chat.shapes import Answer, Form, Question

__all__ = ["Answer", "Chat", "ConnectionTable", "Form", "Question", "require_provider"]
