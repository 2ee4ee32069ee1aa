import os
import signal

import samecase

SHELVES = {"tea": 3, "rice": 0, "salt": 12, "茶杯": 7}


@samecase.tool
def stock(item):
    if not os.environ.get("SHOP_IS_OPEN"):
        raise RuntimeError("only the recording can answer")
    return {"left": SHELVES[item]}


def answer(input, params):
    item = input["item"]
    if os.environ.get("INTERRUPT_AT") == f"{params['name']}:{item}":
        os.kill(os.getpid(), signal.SIGINT)
    left = stock(item)["left"]
    if item == params.get("miscounts"):
        left += 1
    ending = "!" if item in params.get("shouts", []) else "."
    return {"left": left, "reply": params["prompt"].strip().format(left=left) + ending}
