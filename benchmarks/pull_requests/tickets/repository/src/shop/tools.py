import uuid

from shop import store
from shop.text import money


def find_order(id):
    """Gives an order's item and status."""
    order = store.order(id)
    return {"item": order["item"], "status": order["status"]}


def refund_order(id):
    """Pays an order back. Use it for a refund."""
    return {"amount": money(store.refund_cents(id)), "return_by": store.valid_until()}


def create_ticket(id):
    """Asks a person to look at an order. Use it for damage."""
    return {"ticket": f"T-{uuid.uuid4().hex[:8]}", "order": id}


TOOLS = {tool.__name__: tool for tool in (find_order, refund_order, create_ticket)}
PARAMETERS = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
SCHEMAS = [
    {
        "type": "function",
        "function": {"name": name, "description": tool.__doc__, "parameters": PARAMETERS},
    }
    for name, tool in TOOLS.items()
]


def run(name, arguments):
    return TOOLS[name](**arguments)
