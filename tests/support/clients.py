"""People who use a gateway while things happen to its fleet."""

import json
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from itertools import count

KEY = "sk-a-key-of-the-gateway"
GATEWAY = {"listen": "lan", "keys": {"laptop": {"env": "KEY"}}}
HELLO = [{"role": "user", "content": "Hi"}]


def url_of(host):
    return f"http://{host.address}:4000"


def ask(host, path, body=None, key=KEY, seconds=60):
    """The status and the text; status 0 if there was no reply."""
    data = body and json.dumps(body).encode()
    headers = {"x-api-key": key, "content-type": "application/json"}
    request = urllib.request.Request(url_of(host) + path, data, headers)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request, timeout=seconds) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError as error:
        return 0, str(error)


def chat(host, model="chat", tokens=1, **options):
    body = {"model": model, "messages": HELLO, "max_tokens": tokens, "ignore_eos": True}
    return ask(host, "/v1/chat/completions", body, **options)


def openai_stream(url, tokens):
    """Give a function that raises unless its stream comes whole."""
    # Each library takes a second to import, and most tests that ask a gateway use neither.
    import openai

    direct = openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0, http_client=direct)

    def stream():
        options = {"max_tokens": tokens, "stream": True, "extra_body": {"ignore_eos": True}}
        *_, last = client.chat.completions.create(model="chat", messages=HELLO, **options)
        assert last.choices[0].finish_reason == "length"

    return stream


def anthropic_stream(url, tokens):
    import anthropic

    direct = anthropic.DefaultHttpxClient(trust_env=False)
    client = anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0, http_client=direct)

    def stream():
        options = {"max_tokens": tokens, "stream": True}
        *_, last = client.messages.create(model="chat", messages=HELLO, **options)
        assert last.type == "message_stop"

    return stream


class Tally:
    def __init__(self):
        # Of each request: when it began and ended, and its error if any.
        self.requests = []

    @property
    def failures(self):
        return [request for request in self.requests if request[2]]

    @property
    def longest(self):
        return max(end - start for start, end, _ in self.requests)


@contextmanager
def streaming(host, tokens=24, pause=0.05):
    """One client of each library, with its own retries off, streams until the block ends."""
    tally, done = Tally(), threading.Event()

    def use(stream):
        for number in count():
            if number and done.wait(pause):
                return
            start, error = time.monotonic(), None
            try:
                stream()
            except Exception as caught:
                error = f"{time.strftime('%T')} {caught!r}"
            tally.requests.append((start, time.monotonic(), error))

    streams = (kind(url_of(host), tokens) for kind in (openai_stream, anthropic_stream))
    threads = [threading.Thread(target=use, args=[stream]) for stream in streams]
    for thread in threads:
        thread.start()
    try:
        yield tally
    finally:
        done.set()
        for thread in threads:
            thread.join()
        print(f"{len(tally.requests)} streams; the longest took {tally.longest:.1f} s")
