import itertools
import json
from base64 import b64encode

import grpc
import pytest

from otelquorum.common.auth import EVERY_SCOPE, Keyring
from otelquorum.common.errors import Unauthorized
from tests.support.daemon import PROTOBUF
from tests.support.helpers import COMMAND, execute, manifest

TOKEN = "a-long-secret"


def test_with_a_token_only_the_probes_are_open(start):
    daemon = start(environment={"OTELQUORUM_TOKEN": TOKEN})
    for given, expected in [(None, 401), ("Bearer wrong", 401), (f"bearer {TOKEN}", 200)]:
        headers = {"Authorization": given} if given else {}
        for path in ("/api/v1/runs", "/metrics"):
            assert daemon.request("GET", path, headers=headers).status == expected
        assert daemon.send_http(b"", PROTOBUF | headers).status == expected
    assert [daemon.request("GET", path).status for path in ("/healthz", "/readyz")] == [200, 200]

    # A Langfuse SDK sends its secret key as a password, to a path of its own.
    for path, password, expected in [
        ("/api/public/otel/v1/traces", TOKEN, 200),
        ("/api/public/otel/v1/traces", "wrong", 401),
        ("/v1/traces", TOKEN, 401),
    ]:
        basic = {"Authorization": "Basic " + b64encode(f"pk-lf-1:{password}".encode()).decode()}
        assert daemon.request("POST", path, body=b"", headers=PROTOBUF | basic).status == expected

    with pytest.raises(grpc.RpcError) as refusal:
        daemon.send_grpc(b"")
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
    daemon.send_grpc(b"", metadata=[("authorization", f"Bearer {TOKEN}")])

    assert "OTELQUORUM_TOKEN" in daemon.cli("runs").stderr
    assert daemon.cli("runs", OTELQUORUM_TOKEN=TOKEN).returncode == 0
    assert TOKEN not in daemon.log


@pytest.mark.parametrize("headers", [{"Origin": "https://site.example"}, {"Host": "site.example"}])
def test_a_page_from_another_site_cannot_use_a_daemon_with_no_token(one_daemon, headers):
    assert one_daemon.request("GET", "/api/v1/runs", headers=headers).status == 403
    assert one_daemon.send_http(b"", PROTOBUF | headers).status == 403
    assert one_daemon.request("GET", "/metrics", headers={"Origin": one_daemon.url}).status == 200


def test_it_will_not_listen_off_loopback_with_no_token(tmp_path):
    result = execute(*COMMAND, "serve", "--http=0.0.0.0:0", "--grpc=127.0.0.1:0", cwd=tmp_path)
    assert result.returncode == 1
    assert "set OTELQUORUM_TOKEN" in result.stderr


SCOPED = {f"OTELQUORUM_{scope.upper()}_TOKEN": f"{scope}-secret" for scope in EVERY_SCOPE}


def bearer(name):
    return {"Authorization": f"Bearer {name}-secret"}


def test_every_route_needs_its_scope(start):
    daemon = start(environment=SCOPED)
    paths = daemon.request("GET", "/openapi.json", headers=bearer("read")).json()["paths"]
    allowed = {scope: set() for scope in EVERY_SCOPE}
    for path, methods in paths.items():
        for method, scope in itertools.product(methods, EVERY_SCOPE):
            body = {"json": {}} if method == "post" else {}
            status = daemon.request(method.upper(), path, headers=bearer(scope), **body).status
            if status != 403 and path not in ("/healthz", "/readyz"):
                allowed[scope].add((method, path.removeprefix("/api/v1/")))
    facts = ["manifests", "receipts", "claims", "expansions", "pauses", "resumes", "declines"]
    reports = {("post", name) for name in facts}
    assert allowed["ingest"] == reports | {
        ("get", path) for path in ("runs/{run_id}", "owed", "whoami")
    }
    assert ("get", "/metrics") in allowed["read"]
    assert not allowed["operate"] & reports
    assert allowed["read"] < allowed["investigate"] < allowed["operate"]
    assert allowed["investigate"] - allowed["read"] == {
        ("post", "investigations"),
        ("post", "investigations/alertmanager"),
        ("get", "investigations"),
        ("get", "investigations/{id}"),
    }
    assert allowed["operate"] - allowed["investigate"] == {
        ("post", name)
        for name in (
            "revisions",
            "resolutions",
            "acknowledgements",
            "incidents/{incident_id}/close",
        )
    }

    assert daemon.send_http(b"", PROTOBUF | bearer("operate")).status == 403
    with pytest.raises(grpc.RpcError) as refusal:
        daemon.send_grpc(b"", metadata=[("authorization", "Bearer read-secret")])
    assert refusal.value.code() == grpc.StatusCode.PERMISSION_DENIED


def test_the_approver_on_record_includes_the_tokens_name(start, tmp_path):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbfon-call-secret\r\n")
    (tmp_path / "settings.yaml").write_text(
        "tokens: [{name: on-call, token_file: secret, scopes: Operate}]\nlog_format: json"
    )
    daemon = start(environment=SCOPED, config="settings.yaml")

    def post(collection, token, **body):
        return daemon.request("POST", f"/api/v1/{collection}", headers=bearer(token), json=body)

    assert post("manifests", "ingest", run_id="r", manifest=manifest()).status == 200
    revision = {"manifest": manifest(timeout="2h"), "reason": "why", "approved_by": "Sam"}
    refusal = post("revisions", "ingest", run_id="r", **revision).json()
    assert refusal["detail"] == "the token 'ingest' lacks the scope 'operate'"
    run = post("revisions", "on-call", run_id="r", **revision).json()
    assert run["manifests"][-1]["approved_by"] == "Sam (token on-call)"
    assert daemon.request("GET", "/api/v1/whoami", headers=bearer("on-call")).json() == {
        "name": "on-call",
        "scopes": ["read", "investigate", "operate"],
        "is_protected": True,
    }
    lines = [json.loads(line) for line in daemon.log.splitlines()]
    assert lines[0].keys() == {"time", "level", "logger", "message"}
    assert "secret" not in daemon.log


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("token: s3cret\nread_token: s3cret", "have the same secret"),
        ("tokens: [{name: a, token: s3cret, scopes: [write]}]", "scopes"),
        ("tokens: [{name: a, token: s3cret two, scopes: [read]}]", "no spaces"),
        ("tokens: [s3cret]", "tokens"),
        ("tokens: [{name: a, token_file: s3cret, scopes: [read]}]", "cannot read"),
        ("tokens: [{name: a, token_file: s.yaml, scopes: [read]}] # s3cret", "one word"),
        ("token: 's3cret\nsettle: 1s", "s.yaml"),
        ("tls: {cert_file: s.yaml, key_file: s.yaml} # s3cret", "must be PEM"),
        ("database: postgresql://me:s3cret@127.0.0.1:port/x", "database"),
    ],
)
def test_a_bad_setting_is_named_and_its_secret_is_not(tmp_path, settings, cause):
    (tmp_path / "s.yaml").write_text(settings)
    ports = "--http=127.0.0.1:0", "--grpc=127.0.0.1:0"
    result = execute(*COMMAND, "serve", "--config=s.yaml", *ports, cwd=tmp_path)
    assert result.returncode == 1
    assert cause in result.stderr
    assert "s3cret" not in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("header", [None, "", "Bearer", "Bearer "])
def test_a_certificate_is_enough_for_a_collector_whose_token_is_not_set(header):
    assert Keyring(["ingest"]).identify(header).scopes == {"ingest"}
    for keyring, sent in ((Keyring([]), header), (Keyring(["ingest"]), "Bearer wrong")):
        with pytest.raises(Unauthorized):
            keyring.identify(sent)
