"""The model behind the released suites, for the scripts that wrote them and for the tests."""

from support.provider import KEY, Provider, Reply

_TEAMS = {
    "refund": "billing",
    "发票": "billing",
    "parcel": "shipping",
    "password": "accounts",
    "Receipt": "returns",
    "Cancel": "orders",
}


class Model(Provider):
    """A stored reply belongs to an address. So that is fixed, and this server is its proxy."""

    def __init__(self):
        super().__init__()
        self.script = _reply
        self.environment = {
            "OPENAI_API_KEY": KEY,
            "OPENAI_BASE_URL": "http://model.test/v1",
            "http_proxy": self.url,
            "no_proxy": "127.0.0.1",
        }


def _reply(body):
    text = str(body["messages"][-1]["content"])
    if "tools" in body:
        form = body["tools"][0]["function"]["parameters"]
        return Reply(arguments=_filled(form, "fail" if "Go away" in text else "pass"))
    return Reply(next((team for word, team in _TEAMS.items() if word in text), "front"))


def _filled(form, level):
    if "properties" not in form:
        return level
    return {name: _filled(part, level) for name, part in form["properties"].items()}
