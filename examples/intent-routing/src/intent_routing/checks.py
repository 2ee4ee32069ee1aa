from statistics import fmean

from samecase import Trial


def intent_accuracy(trials: list[Trial]) -> float:
    """A run evaluator. A crash counts as wrong, and a case with no label is left out."""
    scores = (trial.scores["intent_matches"] for trial in trials)
    return fmean(score.value == 1 for score in scores if score.status != "not_applicable")
