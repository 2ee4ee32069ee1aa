"""A suite with a rule for each verdict."""

AGENT = """
def answer(input, params):
    called(input)
    return "wrong" if (input, params["side"]) == (0, "new") else input
"""
CHECKS = """
def fine(output): return True
def broken(output): raise RuntimeError("the evaluator is down")
"""
RULES = {
    "pass": '[evaluators.fine]\nuse = "checks:fine"\n[rules.holds]\nmetric = "fine"\nrequire = "always"',
    "block": '[rules.fails]\nmetric = "correct"\nrequire = "no_regression"',
    "review": '[rules.asks]\nmetric = "correct"\nrequire = "always"\non_fail = "review"',
    "invalid": '[evaluators.broken]\nuse = "checks:broken"\n[rules.breaks]\nmetric = "broken"\nrequire = "always"',
}
CODES = {"pass": 0, "block": 1, "review": 3, "invalid": 4}
# Without it, `correct` would keep its default rule.
LENIENT = '[rules.lenient]\nmetric = "correct"\nmin = 0.5'
RUN = "[run]\ndeterministic = true\nretries = 0"


def make_suite(project, *verdicts, **options):
    """Four cases, and so eight calls."""
    tables = "\n".join([RUN, *(RULES[verdict] for verdict in verdicts)])
    tables += "" if 'metric = "correct"' in tables else f"\n{LENIENT}"
    return project.make(AGENT, tables=tables, checks=CHECKS, **options)
