"""Runs a real coding agent in the current folder, against a mock model with the given steps.

    drive_agent.py AGENT STEPS_AS_JSON

Start it in a new network namespace, with a scratch HOME. It prints the model's requests as JSON.
"""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from mock_model import MockModel

PROMPT = "Fix add() in calc.py."
HOME = Path.home()


def bring_loopback_up():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    set_flags, up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_flags, struct.pack("16sH22x", b"lo", up))


def codex(url):
    config = HOME / ".codex/config.toml"
    config.parent.mkdir()
    config.write_text(f"""
model = "gpt-5.5"
model_provider = "mock"
approval_policy = "never"
web_search = "disabled"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false
otel.metrics_exporter = "none"
tools.update_plan.enabled = true
projects."{Path.cwd()}".trust_level = "trusted"
model_providers.mock = {{ name = "mock", base_url = "{url}/v1", wire_api = "responses" }}
""")
    # What a person does under /hooks: record each of this scratch repository's hooks as trusted.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["codex", "app-server"], **pipes) as server:
        hello = {"clientInfo": {"name": "test", "version": "0"}}
        for number, (method, params) in enumerate([("initialize", hello), ("hooks/list", {})]):
            request = {"id": number, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            reply = next(r for r in map(json.loads, server.stdout) if r.get("id") == number)
        server.stdin.close()
        server.stdout.read()
    with config.open("a") as file:
        for hook in reply["result"]["data"][0]["hooks"]:
            file.write(f'[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n')
    return ["codex", "exec", "--sandbox", "workspace-write", PROMPT]


def gemini(url):
    folder = HOME / ".gemini"
    folder.mkdir()
    (folder / "trustedFolders.json").write_text(json.dumps({str(Path.cwd()): "TRUST_FOLDER"}))
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "tools": {"useRipgrep": False},
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    os.environ.update(
        GEMINI_API_KEY="made-up", GOOGLE_GEMINI_BASE_URL=url, GEMINI_CLI_NO_RELAUNCH="true"
    )
    return ["gemini", "-m", "gemini-2.5-pro", "--approval-mode", "yolo", "-p", PROMPT]


if __name__ == "__main__":
    bring_loopback_up()
    model = MockModel(json.loads(sys.argv[2]))
    command = {"codex": codex, "gemini": gemini}[sys.argv[1]](model.url)
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True, timeout=200)
    print(json.dumps(model.requests))
