"""An entry of the config's `scripts`."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from bot.policy.fields import Axis, Command, Label, Section, if_text
from bot.policy.launch import LaunchLine, as_one_line, check_placeholders, read_launch_line

DEFAULT_STEPS = 5


def _launchable(line: str) -> str:
    read_launch_line(line)
    return as_one_line(line)


class Script(Section):
    """A launch line to sweep like a test."""

    run: Annotated[Command, AfterValidator(_launchable)]
    name: Label | None = None
    prepare: Command | None = None
    resume: Annotated[Command, AfterValidator(_launchable)] | None = None
    steps: Annotated[int, Field(ge=0, le=10**6)] | None = None
    axes: Annotated[tuple[Axis, ...], if_text(lambda text: text.split(",")), Field(max_length=6)] = ()

    @model_validator(mode="after")
    def _with_known_placeholders(self) -> Self:
        for text in (self.run, self.prepare or "", self.resume or ""):
            check_placeholders(text, ["count", "out", *self.axis_names])
        for name in (name for name in self.axis_names if f"{{{name}}}" not in f"{self.run} {self.prepare}"):
            raise ValueError(
                f"the axis `{name}` is not in the launch line; write {{{name}}} where its size goes"
            )
        if self.resume and read_launch_line(self.resume).folder != self.line.folder:
            raise ValueError("`resume` must start in the same folder as `run`")
        return self

    @property
    def stops_after(self) -> int:
        return DEFAULT_STEPS if self.steps is None else self.steps

    @property
    def axis_names(self) -> list[str]:
        return [each.partition("=")[0] for each in self.axes]

    @property
    def line(self) -> LaunchLine:
        return read_launch_line(self.run)
