import grpc
import pytest

from tests.support.daemon import PROTOBUF
from tests.support.helpers import COMMAND, execute

TOKEN = "a-long-secret"


def test_with_a_token_only_the_probes_are_open(start):
    daemon = start(environment={"OTELQUORUM_TOKEN": TOKEN})
    for given, expected in [(None, 401), ("Bearer wrong", 401), (f"bearer {TOKEN}", 200)]:
        headers = {"Authorization": given} if given else {}
        for path in ("/api/v1/runs", "/metrics"):
            assert daemon.request("GET", path, headers=headers).status == expected
        assert daemon.send_http(b"", PROTOBUF | headers).status == expected
    assert [daemon.request("GET", path).status for path in ("/healthz", "/readyz")] == [200, 200]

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
