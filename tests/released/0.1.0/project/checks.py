import samecase


def calm(output):
    return samecase.Score("!" not in output["reply"], reason=f"said {output['reply']}")


def share_ok(trials):
    return sum(trial.status == "ok" for trial in trials) / len(trials)
