"""Sends a message to a team, and drafts that team's reply."""

import asyncio
import json
import os
import time
import urllib.request
from datetime import UTC, datetime

from shop import llm, settings
from shop.text import APOLOGY, clean, load_prompt

TAGS = {"order", "card", "refund", "password", "parcel", "订单", "退款", "密码"}


async def ask(system, message):
    reply = await asyncio.to_thread(llm.chat, system, [{"role": "user", "content": message}])
    return reply["content"]


async def assign(team):
    address = f"{os.environ['HELPDESK_URL']}/tickets"
    ticket = {"team": team, "opened": time.time(), "due_in_minutes": 4 * 60}
    body = json.dumps(ticket).encode()
    await asyncio.to_thread(lambda: urllib.request.urlopen(address, body).close())


async def route(message):
    result = {}
    result["tags"] = list({tag for tag in TAGS if tag in message.lower()})
    result["team"] = await ask(load_prompt("teams"), message)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    system = f"{load_prompt('reply')}\nYour team is {result['team']}. The time is {now}."
    result["reply"] = await ask(system, message)
    await assign(result["team"])
    return dict(result)


async def answer(message):
    try:
        return await asyncio.wait_for(route(clean(message)), settings.DEADLINE_SECONDS)
    except TimeoutError:
        return {"tags": [], "team": "general", "reply": APOLOGY}
