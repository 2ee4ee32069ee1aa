import json
import os
import signal
import time
from urllib.request import Request, urlopen

import samecase


@samecase.tool
def waiting(team):
    if not os.environ.get("DESK_IS_OPEN"):
        raise RuntimeError("only the recording can answer")
    return {"minutes": len(team)}


def ask(model, prompt, text):
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
    request = Request(
        os.environ["OPENAI_BASE_URL"] + "/chat/completions",
        json.dumps({"model": model, "messages": messages}).encode(),
        {"Content-Type": "application/json"},
    )
    with urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def answer(input, params):
    text = input if isinstance(input, str) else input.path.read_text()
    team = ask(params["model"], params["prompt"], text)
    if os.environ.get("INTERRUPT_AT") == f"{params['name']}:{team}":
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(60)
    minutes = waiting(team)["minutes"]
    reply = "Go away." if team == "shipping" else f"Please wait {minutes} minutes."
    return {"route": params.get("sends", {}).get(team, team), "reply": reply}
