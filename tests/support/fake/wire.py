"""How an agent or a controller asks its fake host for something: a line of JSON each way."""

import json
import socket


def ask(door, verb, **arguments):
    """Give the connection, on which the `reply` comes."""
    line = socket.socket(socket.AF_UNIX)
    line.connect(door)
    line.sendall(json.dumps([verb, arguments], default=str).encode() + b"\n")
    return line


def reply(line):
    with line.makefile("rb") as stream:
        if not (text := stream.readline()):
            raise ConnectionError("the connection was lost")
    return json.loads(text)


def call(door, verb, **arguments):
    with ask(door, verb, **arguments) as line:
        return reply(line)
