"""The coding agents that the hook supports, and how they differ."""

from typing import NamedTuple


class Agent(NamedTuple):
    """One coding agent's settings file and event names."""

    service: str  # its own `service.name`
    settings_file: str  # from the top of the repository
    prompt_event: str
    stop_event: str
    tool_events: tuple[str, ...]
    subagent_events: tuple[str, ...]  # installed only if its stop event lists no running sub-agents
    timeout_units_per_second: int
    next_step: str  # what is left to do after `hook install`
    allows_comments: bool = False  # in its settings file

    @property
    def events(self) -> tuple[str, ...]:
        return (self.prompt_event, *self.tool_events, *self.subagent_events, self.stop_event)


AGENTS = {
    "claude": Agent(
        service="claude-code",
        settings_file=".claude/settings.json",
        prompt_event="UserPromptSubmit",
        stop_event="Stop",
        tool_events=("PostToolUse", "PostToolUseFailure"),
        subagent_events=(),
        timeout_units_per_second=1,
        next_step="Start a new session of Claude Code at the top of this repository.",
    ),
    "codex": Agent(
        service="codex",
        settings_file=".codex/hooks.json",
        prompt_event="UserPromptSubmit",
        stop_event="Stop",
        tool_events=("PostToolUse",),
        subagent_events=("SubagentStart", "SubagentStop"),
        timeout_units_per_second=1,
        next_step=(
            "Codex skips a hook that you have not trusted, and `codex exec` gives no warning. "
            "Start `codex` here, trust the folder, and trust these hooks under /hooks. "
            "Do so again after each change to them."
        ),
    ),
    "gemini": Agent(
        service="gemini-cli",
        settings_file=".gemini/settings.json",
        prompt_event="BeforeAgent",
        stop_event="AfterAgent",
        tool_events=("AfterTool",),
        subagent_events=(),
        timeout_units_per_second=1000,
        next_step="Start a new session of Gemini CLI at the top of this repository, and trust it.",
        allows_comments=True,
    ),
}
