"""Evaluators that ask a model: about one output, or about which of two is better."""

from samecase.evaluators.judges.base import Judge
from samecase.evaluators.judges.pairwise import PairwiseJudge
from samecase.evaluators.judges.single import SingleJudge
from samecase.evaluators.judges.table import JudgeTable, ModelTable, PairwiseTable

__all__ = ["Judge", "JudgeTable", "ModelTable", "PairwiseJudge", "PairwiseTable", "judge_of"]


def judge_of(name: str, table: JudgeTable | PairwiseTable, rubric: str) -> Judge:
    if isinstance(table, PairwiseTable):
        return PairwiseJudge(name, table, rubric)
    return SingleJudge(name, table, rubric)
