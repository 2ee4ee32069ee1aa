"""Evaluators: the tables that a suite declares, and what their results mean."""

from samecase.evaluators.base import BuiltIn, Evaluator, Instant
from samecase.evaluators.catalogue import EvaluatorTable, every_kind
from samecase.evaluators.custom import Custom, FunctionEvaluator, RunEvaluator, RunEvaluatorTable
from samecase.evaluators.judges import (
    Judge,
    JudgeTable,
    ModelTable,
    PairwiseJudge,
    PairwiseTable,
    judge_of,
)
from samecase.evaluators.sameness import SameAsBaseline

__all__ = [
    "BuiltIn",
    "Custom",
    "Evaluator",
    "EvaluatorTable",
    "FunctionEvaluator",
    "Instant",
    "Judge",
    "JudgeTable",
    "ModelTable",
    "PairwiseJudge",
    "PairwiseTable",
    "RunEvaluator",
    "RunEvaluatorTable",
    "SameAsBaseline",
    "every_kind",
    "judge_of",
]
