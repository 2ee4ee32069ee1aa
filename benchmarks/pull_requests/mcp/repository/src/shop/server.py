"""The warehouse's MCP server: `python -m shop.server` speaks JSON-RPC on its standard streams."""

import json
import sys
import time

from shop import store
from shop.text import money

VOUCHER_CENTS = 550


def track_parcel(id):
    """Gives the status of an order. Use it for a delivery."""
    return {"status": store.order(id)["status"]}


def check_stock(id):
    """Gives a product's price, and how many are in stock."""
    product = store.catalogue()[id]
    return {"price": money(product["cents"]), "in_stock": product["in_stock"]}


def issue_voucher(id):
    """Gives the buyer of an order a voucher."""
    return {"order": id, "voucher": money(VOUCHER_CENTS), "expires": store.valid_until()}


TOOLS = {tool.__name__: tool for tool in (track_parcel, check_stock, issue_voucher)}
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}


def call_tool(params):
    started = time.perf_counter()
    try:
        result = TOOLS[params["name"]](**params["arguments"])
    except Exception as error:
        return {"content": [{"type": "text", "text": repr(error)}], "isError": True}
    result["took_ms"] = round(1000 * (time.perf_counter() - started), 3)
    return {"content": [{"type": "text", "text": json.dumps(result)}], "isError": False}


def list_tools(_params):
    tools = [
        {"name": name, "description": tool.__doc__, "inputSchema": SCHEMA}
        for name, tool in TOOLS.items()
    ]
    return {"tools": tools}


def initialize(params):
    return {
        "protocolVersion": params["protocolVersion"],
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "warehouse", "version": "1"},
    }


METHODS = {"initialize": initialize, "tools/list": list_tools, "tools/call": call_tool}

if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            result = METHODS[request["method"]](request["params"])
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
