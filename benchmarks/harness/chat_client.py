"""Runs on a lab host. It reads an order as JSON, and prints one figure."""

import http.client
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

ORDER = json.load(sys.stdin)


def stream(tokens):
    """Give the seconds to its first token."""
    body = {"model": ORDER["model"], "messages": [{"role": "user", "content": "Count up from 1."}]}
    body |= {"stream": True, "max_tokens": tokens, "ignore_eos": True, "temperature": 0}
    connection, start = http.client.HTTPConnection("127.0.0.1", ORDER["port"]), time.perf_counter()
    connection.request(
        "POST", "/v1/chat/completions", json.dumps(body), {"x-api-key": ORDER["key"]}
    )
    reply = connection.getresponse()
    assert reply.status == 200, reply.read()
    assert reply.readline().startswith(b"data: ")
    first = time.perf_counter() - start
    assert b'"finish_reason":"length"' in reply.read()
    return first


if count := ORDER.get("first_tokens"):
    print(1000 * median(stream(2) for _ in range(count)))
else:
    began = time.perf_counter()
    with ThreadPoolExecutor(ORDER["streams"]) as threads:
        list(threads.map(stream, [ORDER["tokens"]] * ORDER["streams"]))
    print(ORDER["streams"] * ORDER["tokens"] / (time.perf_counter() - began))
