"""An ACP agent that follows a script in place of a model.

A task's body is a JSON list with one step for each turn, and its last step repeats. A step may
`ask` for permission, `run` a shell command, `call` an MCP tool, `act` badly, and `say` something.
The folder in argv[1] is its memory, and there it keeps a journal for the tests.
"""

import asyncio
import json
import os
import re
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import acp
from acp import schema

MEMORY, NAME = Path(sys.argv[1]), Path.cwd().name
# The ids and labels mislead, as nothing in the protocol forbids.
OPTIONS = [
    schema.PermissionOption(option_id="yes", name="Allow", kind="reject_once"),
    schema.PermissionOption(option_id="ever", name="Always", kind="allow_always"),
    schema.PermissionOption(option_id="no", name="Deny", kind="allow_once"),
]


def note(event, **facts):
    line = {"event": event, "agent": NAME, "pid": os.getpid(), "at": time.time(), **facts}
    with (MEMORY / "journal").open("a") as journal:
        journal.write(json.dumps(line) + "\n")


def message(text):
    content = schema.TextContentBlock(type="text", text=text)
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)


def next_step(blocks):
    named = re.search(r"(?:That is|Go on with) task (\d+)", "\n".join(blocks))
    if not named:  # a message to the lead
        with suppress(ValueError):
            return None, json.loads(blocks[0])
        return None, {"say": f"You said: {blocks[0]}"}
    file = MEMORY / f"task-{named[1]}"
    steps = json.loads(file.read_text() if file.exists() else blocks[0])
    (fresh := file.with_suffix(".new")).write_text(json.dumps(steps[1:] or steps))
    fresh.replace(file)
    return int(named[1]), steps[0]


class Agent:
    def on_connect(self, client):
        self.client, self.cancelled = client, asyncio.Event()

    async def initialize(self, protocol_version, **_):
        able = schema.AgentCapabilities(load_session="--forgetful" not in sys.argv)
        version = protocol_version + ("--newer" in sys.argv)
        methods = [schema.AuthMethodAgent(id=name, name=name) for name in ("browser", "api-key")]
        self.is_signed_in = "--needs-auth" not in sys.argv
        return schema.InitializeResponse(
            protocol_version=version, agent_capabilities=able, auth_methods=methods
        )

    async def authenticate(self, method_id, **_):
        note("authenticate", method=method_id)
        self.is_signed_in = method_id == "api-key"
        return schema.AuthenticateResponse()

    def check_auth(self):
        if not self.is_signed_in:
            raise acp.RequestError.auth_required()

    async def new_session(self, cwd, mcp_servers=(), **_):
        self.check_auth()
        self.servers, session = mcp_servers, uuid.uuid4().hex
        note("new", session=session)
        return schema.NewSessionResponse(session_id=session)

    async def load_session(self, cwd, session_id, mcp_servers=(), **_):
        self.check_auth()
        self.servers = mcp_servers
        note("load", session=session_id)
        await self.client.session_update(session_id, message("DONE, before"))
        return schema.LoadSessionResponse()

    async def cancel(self, session_id, **_):
        self.cancelled.set()

    async def prompt(self, session_id, prompt, **_):
        self.check_auth()
        self.cancelled.clear()
        blocks = [block.text for block in prompt]
        task, step = next_step(blocks)
        note("prompt", session=session_id, task=task, text="\n".join(blocks))
        said = step.get("say", "DONE")
        if "ask" in step and not await self.is_allowed(session_id, step):
            said = "BLOCKED: I was not allowed."
        elif "run" in step:
            start = schema.ToolCallStart(
                session_update="tool_call", tool_call_id="1", title=step["run"]
            )
            await self.client.session_update(session_id, start)
            shell = await asyncio.create_subprocess_shell(
                step["run"], stdin=asyncio.subprocess.DEVNULL, stdout=sys.stderr
            )
            await shell.wait()
        elif "call" in step:
            said = await self.call(*step["call"])
        if "act" in step:
            await self.act(step["act"])
        for number in range(step.get("stream", 0)):  # words, and the seconds between them
            await self.client.session_update(session_id, message(f"word{number} "))
            await asyncio.sleep(step.get("pace", 0))
        for piece in (said[:3], said[3:]):
            await self.client.session_update(session_id, message(piece))
        note("reply", task=task)
        reason = "cancelled" if self.cancelled.is_set() else step.get("stop", "end_turn")
        return schema.PromptResponse(stop_reason=reason)

    async def is_allowed(self, session_id, step):
        known = {"kind": step["ask"], "title": step["run"], "raw_input": {"run": step["run"]}}
        if "edit" in step:
            path, old, new = step["edit"]
            known["content"] = [
                schema.FileEditToolCallContent(type="diff", path=path, new_text=new, old_text=old)
            ]
            known["locations"] = [schema.ToolCallLocation(path="README.md")]
        if "in_pieces" in step:  # as an agent does while its model streams the call
            for update in (
                schema.ToolCallStart(session_update="tool_call", tool_call_id="1", title="Tool"),
                schema.ToolCallProgress(
                    session_update="tool_call_update", tool_call_id="1", **known
                ),
            ):
                await self.client.session_update(session_id, update)
            known = {}
        call = schema.ToolCallUpdate(tool_call_id="1", **known)
        answer = await self.client.request_permission(
            session_id=session_id,
            tool_call=call,
            options=OPTIONS[:2] if "always" in step else OPTIONS,
        )
        return getattr(answer.outcome, "option_id", None) == ("ever" if "always" in step else "no")

    async def call(self, tool, arguments):
        from mcp import ClientSession, StdioServerParameters
        from mcp.client.stdio import stdio_client

        [given] = self.servers
        env = {variable.name: variable.value for variable in given.env}
        server = StdioServerParameters(command=given.command, args=given.args, env=env)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return (await session.call_tool(tool, arguments)).content[0].text

    async def act(self, how):
        if how == "crash":
            print("out of cheese", file=sys.stderr, flush=True)
            os._exit(3)
        elif how == "fail":
            raise acp.RequestError(-32603, "the model is overloaded")
        elif how == "sign out":
            self.is_signed_in = False
        elif how == "hang":
            time.sleep(600)
        elif how == "wait":
            await self.cancelled.wait()
        elif how == "babble":
            os.write(1, b"not JSON\n[1]\n\xff\n")


asyncio.run(acp.run_agent(Agent()))
