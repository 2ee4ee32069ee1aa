"""The shop's data, and its terms."""

from datetime import date, timedelta
from functools import cache

RETURN_FEE_CENTS = 250
VALID_DAYS = 30
ITEMS = ("kettle", "lamp", "backpack", "teapot", "keyboard")


@cache
def catalogue():
    return {
        f"P-{n}": {"name": ITEMS[n % len(ITEMS)], "cents": 1999 + 135 * n, "in_stock": n % 7}
        for n in range(1, 301)
    }


def order(order_id):
    number = int(order_id.removeprefix("A-")) - 1000
    product = catalogue()[f"P-{number}"]
    status = "late" if number % 2 == 0 else "shipped"
    return {"item": product["name"], "cents": product["cents"], "status": status}


def refund_cents(order_id):
    return order(order_id)["cents"] - RETURN_FEE_CENTS


def valid_until():
    """Of a return label or a voucher that is made today."""
    return (date.today() + timedelta(days=VALID_DAYS)).isoformat()
