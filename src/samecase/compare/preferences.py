"""What a pairwise judge preferred in the first pass, and whether order or length swayed it."""

from samecase.compare.comparers import compared_part, partner
from samecase.compare.readings import CANDIDATE, Pairs
from samecase.content import as_json
from samecase.errors import count
from samecase.model import Result
from samecase.model.scores import LOSS, TIE, WIN


class Preferences(Result):
    wins: int = 0
    losses: int = 0
    ties: int = 0
    asked: int = 0
    """The pairs that differed, and so went to the judge."""
    swayed: int = 0
    """Those on which its two orders disagreed. Each counts as a tie."""
    longer_won: int = 0
    shorter_won: int = 0

    def __str__(self) -> str:
        said = f"the candidate won {self.wins:,}, lost {self.losses:,} and tied {self.ties:,}."
        if self.swayed:
            said += f" The order of the answers decided {self.swayed:,} of {self.asked:,}."
        if decided := self.longer_won + self.shorter_won:
            said += f" The longer answer won {self.longer_won:,} of {count(decided, 'time')}."
        return said


def preferences(pairs: Pairs) -> Preferences:
    found, metric = Preferences(), pairs.metric
    for trial in pairs.sides[CANDIDATE].index.first_pass:
        score, other = trial.scores.get(metric.name), partner(pairs.runs, CANDIDATE, trial)
        if not score or score.value is None or not other:
            continue
        found.wins += score.value == WIN
        found.losses += score.value == LOSS
        found.ties += score.value == TIE
        found.asked += bool(score.votes)
        found.swayed += score.is_disputed
        if score.votes and score.value != TIE:
            winner, loser = (trial, other) if score.value == WIN else (other, trial)
            won, lost = (len(as_json(compared_part(own, metric))) for own in (winner, loser))
            found.longer_won += won > lost
            found.shorter_won += won < lost
    return found
