"""The commands for shell scripts, CI jobs and agents."""

import asyncio
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from otelquorum.common.lookups import TOOLS
from tests.support.helpers import (
    COMMAND,
    eventually,
    execute,
    free_port,
    manifest,
    statuses,
    unique,
)


@pytest.fixture
def run_id(one_daemon):
    name = unique()
    owed = ("--workflow=job", "--timeout=5m", "--branch=a", "--optional=b")
    assert "waiting" in one_daemon.cli("freeze", name, *owed).stdout
    return name


def test_a_job_fails_its_gate_until_a_check_passes(one_daemon, run_id):
    def cli(*arguments):
        return one_daemon.cli(arguments[0], run_id, *arguments[1:])

    assert cli("gate").returncode == 1
    failed = cli("receipt", "a", "--", "sh", "-c", "echo output; exit 3")
    assert (failed.returncode, failed.stdout.split()[0]) == (1, "output")
    assert cli("claim").returncode == 0
    gate = cli("gate", "--wait")
    assert (gate.returncode, "'a' failed" in gate.stdout) == (1, True)

    assert cli("receipt", "a", "--", "true").returncode == 0
    assert cli("claim").returncode == 0
    assert cli("gate", "--wait", "30s").returncode == 0


def test_a_receipt_with_no_check_is_not_evidence(one_daemon, run_id):
    one_daemon.cli("receipt", run_id, "a", "--digest=d")
    assert statuses(one_daemon.run(run_id))["a"] == "not_verified"
    overruling = one_daemon.cli("receipt", run_id, "a", "--verified", "--", "false")
    unset = one_daemon.cli("receipt", run_id, "a", "--git-branch=", "--git-base=", "--", "true")
    assert (overruling.returncode, unset.returncode) == (2, 2)


def test_json_is_not_mixed_with_the_commands_output(one_daemon, run_id):
    result = one_daemon.cli("receipt", run_id, "a", "--json", "--", "echo", "noise")
    assert (json.loads(result.stdout)["state"], "noise" in result.stderr) == (
        "ready_to_finalize",
        True,
    )


def test_freezing_a_finished_run_again_is_refused(one_daemon, run_id):
    one_daemon.cli("claim", run_id)
    one_daemon.settled(run_id)
    owed = json.dumps(one_daemon.run(run_id)["manifests"][0]["manifest"])
    again = one_daemon.cli("freeze", run_id, "--manifest=-", stdin=owed)
    assert (again.returncode, "new run id" in again.stderr) == (1, True)


def test_a_cancelled_job_reports_a_failure(one_daemon, run_id, tmp_path):
    command = [*COMMAND, "receipt", run_id, "a", "--", "sh", "-c", "touch started; exec sleep 600"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | {"OTELQUORUM_URL": one_daemon.url}
    ) as job:
        eventually((tmp_path / "started").exists)
        job.terminate()
    assert (job.returncode, statuses(one_daemon.run(run_id))["a"]) == (1, "failed")


def test_the_gate_stays_shut_with_no_run_or_no_daemon(one_daemon):
    assert one_daemon.cli("gate", "absent", "--wait=100ms").returncode == 2
    away = execute(*COMMAND, "gate", "r", OTELQUORUM_URL=f"127.0.0.1:{free_port()}")
    assert away.returncode == 2


def test_the_gate_waits_through_a_restart(start):
    address = f"127.0.0.1:{free_port()}"
    daemon = start(http=address)
    daemon.post("manifests", run_id="r", manifest=manifest("a"))
    with ThreadPoolExecutor() as pool:
        gate = pool.submit(daemon.cli, "gate", "r", "--wait")
        daemon.run("r", wait="1s")
        daemon.kill()
        daemon = start(http=address)
        daemon.receipt("r", "a")
        daemon.post("claims", run_id="r", status="success")
    assert gate.result().returncode == 0, gate.result().stderr


def test_filing_a_task_over_mcp_is_not_marked_as_destructive():
    server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "mcp", "--tasks"])

    async def ask():
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return (await session.list_tools()).tools

    hints = {tool.name: tool.annotations for tool in asyncio.run(ask())}
    assert [name for name, hint in hints.items() if not hint.read_only_hint] == ["add_task"]
    assert hints["add_task"].destructive_hint is False


def test_an_agent_can_ask_over_mcp_and_change_nothing(one_daemon, run_id):
    server = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], "mcp"], env={"OTELQUORUM_URL": one_daemon.url}
    )

    async def ask():
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return (
                (await session.list_tools()).tools,
                await session.call_tool("what_is_owed", {"run_id": run_id}),
                await session.call_tool("what_is_owed", {"run_id": "absent"}),
                await session.call_tool("list_runs", {"workflow": "job", "state": "waiting"}),
            )

    tools, owed, absent, listed = asyncio.run(ask())
    names = ["what_is_owed", "list_runs", "investigate", *(f"query_{tool}" for tool in TOOLS)]
    assert {t.name: t.annotations.read_only_hint for t in tools} == dict.fromkeys(names, True)
    answer = json.loads(owed.content[0].text)
    assert answer["not_covered"][0] == {"id": "a", "required": True, "status": "missing"}
    assert "'a'" in answer["explanation"]
    assert absent.is_error
    assert "no run has the id 'absent'" in absent.content[0].text
    assert run_id in listed.content[0].text
