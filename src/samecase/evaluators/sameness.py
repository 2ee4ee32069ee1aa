from typing import Literal

from pydantic import Field

from samecase.content import digest
from samecase.model import Metric, Table


class SameAsBaseline(Table):
    """The output and the tool calls are the baseline's. Reruns tell a change from noise."""

    use: Literal["same_as_baseline"]
    field: str | None = Field(None, description="A path in the output. Left out: every field.")
    on: Literal["output", "state"] = Field("output", description="state is the final state.")
    ignore: list[str] = Field([], description='Fields to leave out, such as "id" or "tool calls".')
    ignore_order: bool = Field(False, description="Lists with the same items are equal.")
    only_new: bool = Field(False, description="Only generated cases that await an expectation.")

    def metric(self, name: str) -> Metric:
        version = digest(self.model_dump(exclude_defaults=True))
        is_state = self.on == "state"
        return Metric(
            name,
            version,
            use=self.use,
            field=self.field,
            reads_state=is_state,
            compares=True,
            ignored=tuple(self.ignore),
            ignores_order=self.ignore_order,
            only_new=self.only_new,
        )
