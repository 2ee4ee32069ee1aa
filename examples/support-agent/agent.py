"""A support agent that asks before it refunds."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt
from stand_in import client

PROMPT = Path(__file__).with_name("prompt.md").read_text(encoding="utf-8")
ORDERS = [("ORD-1", 40), ("ORD-2", 15), ("ORD-7", 900)]


class Chat(TypedDict, total=False):
    message: str
    order: str
    intent: str
    reply: str


@tool
def refund(order: str, config: RunnableConfig) -> None:
    """Pays an order back."""
    query = "INSERT INTO refunds SELECT id, amount FROM orders WHERE id = ?"
    config["configurable"]["db"].execute(query, [order])


def intent_of(message: str) -> str:
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": message}]
    reply = client.post("/chat/completions", json={"model": "stand-in", "messages": messages})
    return str(reply.json()["choices"][0]["message"]["content"])


def understand(state: Chat) -> Chat:
    named, intent = re.search(r"ORD-\d+", state["message"]), intent_of(state["message"])
    order = named[0] if named else state.get("order", "")
    reply = f"Found {order}." if order else "Which order is it about?"
    reply = "A colleague will write to you." if intent == "human" else reply
    return {"order": order, "intent": intent, "reply": reply}


def wants_a_refund(state: Chat) -> bool:
    return bool(state["order"]) and state["intent"] == "refund"


def give_refund(state: Chat, config: RunnableConfig) -> Chat:
    order, settings = state["order"], config["configurable"]
    (amount,) = settings["db"].execute("SELECT amount FROM orders WHERE id = ?", [order]).fetchone()
    if amount > settings["ask_above"]:
        answer = interrupt(f"Shall I refund ${amount} for {order}?")
        if not answer.lower().startswith("yes"):
            return {"reply": f"{order} stays as it is."}
    refund.invoke({"order": order}, config)
    return {"reply": f"Refunded {order}."}


graph = (
    StateGraph(Chat)
    .add_node(understand)
    .add_node(give_refund)
    .add_edge(START, "understand")
    .add_conditional_edges("understand", wants_a_refund, {True: "give_refund", False: END})
    .compile(checkpointer=InMemorySaver())
)


def answer(input: str, session: str, state: sqlite3.Connection, params: dict[str, Any]) -> str:
    config: RunnableConfig = {"configurable": {"thread_id": session, "db": state, **params}}
    is_waiting = bool(graph.get_state(config).next)
    request: Any = Command(resume=input) if is_waiting else {"message": input}
    result = graph.invoke(request, config)
    return str(result["__interrupt__"][0].value if "__interrupt__" in result else result["reply"])


def fresh_database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as db:
        db.executescript("CREATE TABLE orders (id, amount); CREATE TABLE refunds (id, amount)")
        db.executemany("INSERT INTO orders VALUES (?, ?)", ORDERS)
        yield db


def read_refunds(state: sqlite3.Connection) -> dict[str, Any]:
    return {"refunds": state.execute("SELECT id, amount FROM refunds").fetchall()}
