import asyncio

import pytest

from otelquorum.outbound.http_client import HttpClient, RequestFailed
from otelquorum.settings.outbound import Target
from tests.support.sink import Sink


@pytest.mark.parametrize("padding", [0, 275])
def test_an_error_that_quotes_the_request_keeps_its_secrets(padding):
    with Sink(404) as sink:
        sink.reply = b" " * padding + b"Cannot POST /hook/hunter2?key=hunter3 as hunter4"
        target = Target(url=f"{sink.url}/hook/hunter2?key=hunter3", token="hunter4")
        with pytest.raises(RequestFailed, match=r"404.*Cannot POST") as failure:
            asyncio.run(HttpClient("webhook", target).post(b"{}", {}))
    assert "hunt" not in str(failure.value)
