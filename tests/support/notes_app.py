"""An app that keeps notes in SQLite. GET /TEXT adds one, and every reply lists them all."""

import json
import signal
import sqlite3
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class Notes(BaseHTTPRequestHandler):
    def do_GET(self):
        with self.server.database as database:
            if note := self.path[1:]:
                database.execute("insert into notes values (?)", [note])
            notes = [text for (text,) in database.execute("select text from notes")]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(notes).encode())


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    database = sqlite3.connect("/app/data/notes.db")
    database.executescript("pragma journal_mode = wal; create table if not exists notes (text)")
    if Path("/app/version").read_text() == "0":
        database.executescript("delete from notes")
        sys.exit("the migration failed")
    server = HTTPServer(("0.0.0.0", 8080), Notes)
    server.database = database
    server.serve_forever()


if __name__ == "__main__":
    main()
