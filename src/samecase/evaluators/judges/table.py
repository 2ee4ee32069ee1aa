from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from samecase.chat import Chat, ConnectionTable, Form, require_provider
from samecase.content import each
from samecase.datasets import read_text
from samecase.evaluators.judges.form import TOOL
from samecase.evaluators.judges.material import Material

_SHIPPED: dict[str, tuple[Material, ...]] = {
    "clarity": (),
    "tone": (),
    "confirmed_claims": (),
    "goal_reached": ("tools",),
    "policy": ("tools",),
    "correctness": ("expected_output",),
    "faithfulness": ("documents",),
    "relevance": (),
}

Text = str | dict[str, str]


class ModelTable(ConnectionTable):
    """What every judge's table has."""

    use: str
    model: str | list[str]
    rubric: Text | None = None
    sees: list[Material] = Field(["input", "history", "facts"], description="Besides the output.")
    field: str | None = Field(None, description="The path of what is judged in the output.")
    documents: str | None = Field(
        None,
        description="The path of the retrieved documents in the output. Left out: the trace's.",
    )
    temperature: float | None = None
    max_tokens: int = Field(1024, ge=1)
    structured: Literal["tool", "json_schema"] = Field(
        "tool", description="How the form is asked for."
    )
    only_with: str | None = Field(None, description="It is left out where this variable is unset.")

    @field_validator("model")
    @classmethod
    def _names_its_provider(cls, model: Any) -> Any:
        for name in each(model) or [""]:
            require_provider(name)
        return model

    @model_validator(mode="after")
    def _has_one_server_for_its_key(self) -> Self:
        providers = {name.partition(":")[0] for name in each(self.model)}
        if self.variables and len(providers) > 1 and not self.base_url:
            raise ValueError(
                f"{self.variables[0]} would go to two providers. Make a judge for each of them"
            )
        return self

    @property
    def _texts(self) -> list[Text]:
        return [self.rubric] if self.rubric else []

    @property
    def _built_in(self) -> str:
        return self.rubric.get("built_in", "") if isinstance(self.rubric, dict) else ""

    @property
    def needs_reference(self) -> bool:
        return self._built_in == "correctness"

    @property
    def rubric_file(self) -> str | None:
        files = (part.get("file") for part in self._texts if isinstance(part, dict))
        return next(filter(None, files), None)

    @property
    def seen(self) -> list[Material]:
        """A built-in rubric is also shown what it speaks of."""
        named: list[Material] = ["documents"] if self.documents else []
        return list(dict.fromkeys([*self.sees, *_SHIPPED.get(self._built_in, ()), *named]))

    def rubric_text(self, folder: Path) -> str:
        return "".join(_text(part, folder) for part in self._texts)

    def chats(self) -> list[Chat]:
        return [
            Chat(model, self, temperature=self.temperature, max_tokens=self.max_tokens)
            for model in each(self.model)
        ]

    def form(self, schema: dict[str, Any]) -> Form:
        return Form(TOOL, schema, "forced tool" if self.structured == "tool" else "json_schema")


class JudgeTable(ModelTable):
    """A model reads the output against a rubric."""

    use: Literal["judge"]
    model: str | list[str] = Field(description="anthropic:NAME or openai:NAME. Several vote.")
    rubric: Text | None = Field(
        None,
        description='A text, { file = "PATH" } or { built_in = "clarity" }. '
        "A case's expected_output.rubric is added to it.",
    )
    policy: Text | None = Field(
        None, description='For the built-in rubric "policy": a text, or { file = "PATH" }.'
    )
    criteria: dict[str, str] = Field({}, description="Questions to answer one by one, by name.")
    levels: list[str] = Field(["fail", "pass"], min_length=2, description="From worst to best.")

    @field_validator("rubric")
    @classmethod
    def _can_be_found(cls, rubric: Any) -> Any:
        is_shipped = rubric in [{"built_in": name} for name in _SHIPPED]
        if isinstance(rubric, dict) and rubric.keys() != {"file"} and not is_shipped:
            raise ValueError(
                f'write {{ file = "PATH" }}, or as built_in one of {", ".join(_SHIPPED)}'
            )
        return rubric

    @field_validator("levels")
    @classmethod
    def _differ(cls, levels: list[str]) -> list[str]:
        if len(set(levels)) < len(levels):
            raise ValueError("give each level its own name")
        return levels

    @model_validator(mode="after")
    def _has_its_policy(self) -> Self:
        if (self.rubric == {"built_in": "policy"}) != bool(self.policy):
            raise ValueError('give policy and rubric = { built_in = "policy" } together')
        if isinstance(self.policy, dict) and self.policy.keys() != {"file"}:
            raise ValueError('write the policy as a text, or as { file = "PATH" }')
        return self

    @property
    def _texts(self) -> list[Text]:
        return [part for part in (self.rubric, self.policy) if part]


class PairwiseTable(ModelTable):
    """A model says which side's answer is better, without knowing which is which."""

    use: Literal["pairwise"]
    model: str = Field(description="anthropic:NAME or openai:NAME.")
    rubric: Text = Field(
        "Which answer serves the user better? Being right matters most.",
        description='A text, or { file = "PATH" }.',
    )

    @field_validator("rubric")
    @classmethod
    def _can_be_found(cls, rubric: Any) -> Any:
        if isinstance(rubric, dict) and rubric.keys() != {"file"}:
            raise ValueError('write the rubric as a text, or as { file = "PATH" }')
        return rubric


def _text(given: Text, folder: Path) -> str:
    if isinstance(given, str):
        return given
    if "file" in given:
        return read_text(folder / given["file"])
    return read_text(Path(str(files(__package__) / "rubrics" / f"{given['built_in']}.md")))
