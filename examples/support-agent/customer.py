"""The simulated user. A model can play this part too: `[user] model = "openai:NAME"`."""


def reply(facts: dict[str, str], history: list[dict[str, str]]) -> str | None:
    heard = history[-1]["content"]
    if heard.startswith("Which order"):
        return f"{facts['order']}. I want a refund."
    return "Yes, please." if heard.startswith("Shall I") else None
