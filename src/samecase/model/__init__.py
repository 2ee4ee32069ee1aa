"""The nouns. They hold data and answer questions about it; they never run, store or draw."""

from samecase.model.attachments import File
from samecase.model.bases import Result, Table
from samecase.model.cases import Case, Dataset, Selection, Slice
from samecase.model.checks import Check, CheckState
from samecase.model.concerns import Concern
from samecase.model.conversations import Conversation, Turn
from samecase.model.files import ChangedLibrary, Hashes, Reads
from samecase.model.reviews import Amendment, Contract, How, Label, Review, Seen, SeenCase, Terms
from samecase.model.rules import Rule, Tolerance, Verdict
from samecase.model.runs import (
    Control,
    Manifest,
    Prompt,
    Requests,
    Run,
    Status,
    ToolCall,
    Trial,
    Variant,
)
from samecase.model.scores import MEASURES, Metric, Score
from samecase.model.traces import Span, SpanKind, Trace, Usage

__all__ = [
    "MEASURES",
    "Amendment",
    "Case",
    "ChangedLibrary",
    "Check",
    "CheckState",
    "Concern",
    "Contract",
    "Control",
    "Conversation",
    "Dataset",
    "File",
    "Hashes",
    "How",
    "Label",
    "Manifest",
    "Metric",
    "Prompt",
    "Reads",
    "Requests",
    "Result",
    "Review",
    "Rule",
    "Run",
    "Score",
    "Seen",
    "SeenCase",
    "Selection",
    "Slice",
    "Span",
    "SpanKind",
    "Status",
    "Table",
    "Terms",
    "Tolerance",
    "ToolCall",
    "Trace",
    "Trial",
    "Turn",
    "Usage",
    "Variant",
    "Verdict",
]
