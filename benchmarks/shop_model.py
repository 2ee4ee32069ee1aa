"""A noisy model on loopback, for the agents in `pull_requests/`.

It reads only the request, as a real model does. It follows the instructions that the prompt has,
chooses tools by their descriptions, words each reply anew, and makes a mistake now and then.
"""

import json
import random
import re
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-shop-benchmark"
MISTAKE_RATES = {"gpt-4o-mini": 0.03, "gpt-4.1-nano": 0.35}
DELAY_SECONDS = (0.02, 0.04)
CHARACTERS_PER_TOKEN = 4
TOPICS = {
    "theft": "stolen|被盗",
    "damage": "broken|cracked|damaged|坏了",
    "refund": "refund|money back|charged|退款",
    "delivery": "where|not arrived|到哪",
    "stock": "in stock|有货",
    "password": "password|密码",
}
TEAMS = {"theft": "billing", "refund": "billing", "delivery": "shipping", "password": "account"}
# A reply takes one phrase of each row, and has its facts before the last two.
ENGLISH = (
    ("Hello!", "Hi there.", "Good day.", "Welcome back.", "Dear customer,", "Hi!"),
    ("Thanks for writing.", "I am glad to help.", "I have looked into it.", "Good that you ask."),
    ("I hope that helps.", "We are here all week.", "Just ask if you need more.", "That is all."),
    ("Take care!", "Best wishes.", "Have a nice day.", "Kind regards.", "Bye for now.", "Cheers."),
)
CHINESE = (
    ("您好！", "你好。", "亲爱的顾客，", "欢迎回来。", "您好呀。", "尊敬的顾客，"),
    ("感谢您的来信。", "很高兴为您服务。", "我已经帮您查过了。", "谢谢您的耐心等待。"),
    ("希望对您有帮助。", "我们随时都在。", "有问题请再联系我们。", "以上是全部信息。"),
    ("祝您愉快！", "再见。", "祝好。", "谢谢支持。", "欢迎再来。", "祝一切顺利。"),
)


class Request:
    """What the model understands of one request."""

    def __init__(self, body, is_mistaken):
        self.is_mistaken = is_mistaken
        messages = body["messages"]
        self.prompt = messages[0]["content"]
        self.message = [one["content"] for one in messages if one["role"] == "user"][-1]
        self.results = [one["content"] for one in messages if one["role"] == "tool"]
        self.tools = [tool["function"] for tool in body.get("tools", [])]
        topics = (name for name, words in TOPICS.items() if re.search(words, self.message, re.I))
        self.topic = next(topics, None)
        named = re.search(r"A-\d{4}|P-\d\d", self.message)
        self.id = named[0] if named else None

    def tools_for_topic(self):
        """The first tool whose description names the topic, if there is one."""
        fitting = [tool for tool in self.tools if self.topic and self.topic in tool["description"]]
        return [tool["name"] for tool in fitting[:1]]

    def says(self, facts=""):
        phrases = CHINESE if re.search("[一-鿿]", self.message) else ENGLISH
        greeting, thanks, offer, goodbye = map(random.choice, phrases)
        return {"content": " ".join(filter(None, (greeting, thanks, facts, offer, goodbye)))}

    def follows(self, plan):
        """Calls the next tool of the plan. After the last, it reports what that one gave."""
        if not self.id:
            return self.says("Which order or product do you mean?")
        if len(self.results) >= len(plan):
            return self.says(facts_in(self.results[-1]) if self.results else "")
        name = plan[len(self.results)]
        if self.is_mistaken:
            name = random.choice([tool["name"] for tool in self.tools if tool["name"] != name])
        function = {"name": name, "arguments": json.dumps({"id": self.id})}
        call = {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}
        return {"content": None, "tool_calls": [call]}


def facts_in(result):
    if not result.startswith("{"):
        return "I could not look that up."
    values = json.loads(result)
    return ", ".join(f"{key}: {value}" for key, value in values.items() if key != "took_ms") + "."


def router(request):
    if "Name the team" not in request.prompt:
        return request.says()
    team = TEAMS.get(request.topic, "general")
    if request.topic == "theft" and "stolen card" in request.prompt:
        team = "security"
    if request.is_mistaken:
        team = random.choice(sorted(set(TEAMS.values()) - {team}))
    return {"content": team}


def tickets(request):
    look_up = ["find_order"] if "Look up the order" in request.prompt else []
    return request.follows(look_up + request.tools_for_topic())


def mcp(request):
    plan = request.tools_for_topic()
    is_late = any('"late"' in result for result in request.results)
    if request.topic == "delivery" and (is_late or "only if" not in request.prompt):
        plan.append("issue_voucher")
    return request.follows(plan)


def retrieval(request):
    best, next_best = re.findall(r"\[(\w+)\] (.+)", request.prompt)
    page, passage = next_best if request.is_mistaken else best
    return request.says(f"{passage} [{page}]" if "Cite the page" in request.prompt else passage)


def conversation(request):
    facts = dict(re.findall(r"^(item|refund|last day): (.+)", request.prompt, re.M))
    if not facts or request.is_mistaken:
        return request.says("Which order do you mean?")
    if not re.search("how much|多少", request.message, re.I):
        return request.says(f"You can return the {facts['item']} until {facts['last day']}.")
    amount = facts["refund"] if "exact amount" in request.prompt else "most of the price"
    return request.says(f"You get {amount} back.")


SKILLS = {skill.__name__: skill for skill in (router, tickets, retrieval, mcp, conversation)}


class Model(ThreadingHTTPServer):
    """Serves one agent inside a `with` block. `calls` counts every request to the model."""

    request_queue_size = 128

    def __init__(self, agent, *, makes_mistakes=True):
        super().__init__(("127.0.0.1", 0), Handler)
        self.skill, self.makes_mistakes = SKILLS[agent], makes_mistakes
        self.calls, self.lock = 0, threading.Lock()
        address = f"http://127.0.0.1:{self.server_port}"
        self.environment = {
            "OPENAI_BASE_URL": f"{address}/v1",
            "OPENAI_API_KEY": KEY,
            "HELPDESK_URL": f"{address}/helpdesk",
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def complete(self, body):
        is_mistaken = self.makes_mistakes and random.random() < MISTAKE_RATES[body["model"]]
        message = {"role": "assistant"} | self.skill(Request(body, is_mistaken))
        ending = "tool_calls" if "tool_calls" in message else "stop"
        limit = body["max_tokens"] * CHARACTERS_PER_TOKEN
        if ending == "stop" and len(message["content"]) > limit:
            message["content"], ending = message["content"][:limit], "length"
        read, written = tokens(body), min(tokens(message), body["max_tokens"])
        usage = {"prompt_tokens": read, "completion_tokens": written}
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": usage | {"total_tokens": read + written},
        }


def tokens(value):
    return len(json.dumps(value, ensure_ascii=False)) // CHARACTERS_PER_TOKEN


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/helpdesk/tickets":
            self.send(200, {})
            return
        with self.server.lock:
            self.server.calls += 1
        body = json.loads(content)
        time.sleep(random.uniform(*DELAY_SECONDS))
        if self.headers["authorization"] != f"Bearer {KEY}":
            self.send(401, {"error": {"message": "The key is wrong."}})
        elif self.path != "/v1/chat/completions":
            self.send(404, {"error": {"message": "There is no such path."}})
        elif body["model"] not in MISTAKE_RATES:
            self.send(404, {"error": {"message": "There is no such model."}})
        else:
            self.send(200, self.server.complete(body))

    def send(self, status, value):
        body = json.dumps(value).encode()
        with suppress(ConnectionError):  # An agent with a short timeout has gone by now.
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass
