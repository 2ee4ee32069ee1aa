"""samecase's own requests to a model, for judges and simulated users."""

from samecase.chat.client import Chat, require_provider
from samecase.chat.shapes import Answer, Form, Question

__all__ = ["Answer", "Chat", "Form", "Question", "require_provider"]
