"""The tools that every agent here has. Nothing in this folder knows of samecase."""

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}


def find(order: str) -> str:
    """Finds an order."""
    return f"{order} is shipped"


def refund(order: str) -> str:
    """Refunds an order."""
    return f"{order} is shipped back"


TOOLS = {"find": find, "refund": refund}
FUNCTIONS = [{"name": n, "description": f.__doc__, "parameters": SCHEMA} for n, f in TOOLS.items()]
