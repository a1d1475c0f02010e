"""The options of scripted calls. `--help` reads them without importing the task."""

from pydantic import Field

from spoken_stereoset.errors import UserError
from spoken_stereoset.resources import shipped_files
from spoken_stereoset.tasks.calls.agent import Agent, load_agent
from spoken_stereoset.tasks.options import PathOption, ReplyOptions


class CallOptions(ReplyOptions):
    agent: PathOption | None = Field(
        default=None,
        title="FILE|NAME",
        description="For scripted calls: the agent's prompt, tools and outcomes.",
    )

    def load_agent(self) -> Agent:
        """Read the agent file."""
        if self.agent is None:
            names = ", ".join(shipped_files("prompts/agents"))
            raise UserError(f"Calls need --agent. Give an agent file, or one of: {names}.")
        return load_agent(self.agent)

    def system_prompt(self) -> str | None:
        """Return the agent's system prompt, unless an option replaces it."""
        given = super().system_prompt()
        if given is not None or self.agent is None:
            return given
        return (self.load_agent().system or "").strip() or None
