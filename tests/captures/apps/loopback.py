"""A loopback server for the replies that vendors.serve cannot give: streams, and AWS's errors."""

import asyncio
import json
from contextlib import asynccontextmanager


@asynccontextmanager
async def serve(respond):
    """Yields the URL at which `respond(request)` answers with a status, headers and a body."""

    async def answer(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        length = int(head.partition("content-length:")[2].split()[0])
        status, headers, text = await respond(json.loads(await reader.readexactly(length)))
        body = text.encode()
        headers = headers | {"Content-Length": len(body), "Connection": "close"}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        writer.write(f"HTTP/1.1 {status.value} {status.phrase}\r\n{lines}\r\n".encode() + body)
        await writer.drain()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
