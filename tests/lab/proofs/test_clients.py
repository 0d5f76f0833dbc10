"""A real browser before the gateway, and a real Ollama behind it."""

import json
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import openai
import pytest

from sparkform.lab.cache import cached
from sparkform.lab.image import image as lab_image
from support.clients import GATEWAY, HELLO, KEY, url_of
from support.containers import contained, import_image, shell_files
from support.gateway import KEY as LOOPBACK_KEY
from support.gateway import Served, short_root
from support.registry import layer

PAGE = """<body><script>
const [url, key] = %s;
async function ask(path, key, model, text) {
  const headers = {"Authorization": "Bearer " + key, "Content-Type": "application/json"};
  const post = model ? {method: "POST", body: JSON.stringify({text, model})} : {};
  try {
    const reply = await fetch(url + path, {headers, ...post});
    await reply.json();
    return reply.status;
  } catch { return "blocked"; }
}
Promise.all([
  ask("/v1/models", key),
  ask("/v1/chat/completions", key, "chat", "Hi"),
  ask("/v1/chat/completions", key, "chat", "x".repeat(1e6)),
  ask("/v1/chat/completions", key, "absent"),
  ask("/v1/chat/completions", "wrong", "chat"),
]).then(found => document.body.textContent = found.join(" "));
</script>"""
# It takes its model in by a first server, so that the one on the service's port has it at once.
OLLAMA = """
export HOME=$XDG_CACHE_HOME OLLAMA_HOST=127.0.0.1:11999 OLLAMA_NO_CLOUD=1
ollama serve & until ollama list; do sleep 1; done
echo "FROM $0" >$HOME/Modelfile; ollama create chat -f $HOME/Modelfile; kill $!; wait
OLLAMA_HOST=$1 exec ollama serve
"""


@pytest.mark.parametrize(
    ("origins", "shown"),
    [(["*"], "200 200 200 404 401"), (["https://other.example"], " ".join(["blocked"] * 5))],
)
def test_a_page_of_another_origin_calls_it_from_chromium(monkeypatch, tmp_path, origins, shown):
    pages = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=pages.serve_forever, daemon=True).start()
    with pages, short_root(monkeypatch) as root, Served(root, origins=origins) as served:
        served.open()
        given = json.dumps([f"http://127.0.0.1:{served.port}", LOOPBACK_KEY])
        (tmp_path / "index.html").write_text(PAGE % given)
        browser = ["chromium", "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/profile"]
        browser += ["--disable-background-networking", "--no-proxy-server"]
        browser += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser += ["--virtual-time-budget=30000", "--dump-dom"]
        page = f"http://127.0.0.1:{pages.server_port}/"
        done = subprocess.run([*browser, page], capture_output=True, text=True, timeout=300)
        pages.shutdown()
    assert f"<body>{shown}</body>" in done.stdout, done.stderr


def ollama_layer():
    def install(prefix):
        source = "--override-channels", "--channel", "conda-forge", "ollama=0.24.0=cpu*"
        subprocess.run(["micromamba", "create", "--yes", "--prefix", prefix, *source], check=True)

    prefix, (libraries,) = cached("ollama", install), lab_image(print).glob("usr/lib/*-linux-gnu")
    own = (path for name in ("bin/ollama", "lib/ollama/*") for path in prefix.glob(name))
    files = {str(path.relative_to(prefix)): path for path in own}
    for name in ("resolv", "pthread", "dl", "rt"):
        files |= {f"lib/{path.name}": path for path in libraries.glob(f"lib{name}.so.?")}
    return layer(shell_files() | {name: path.read_bytes() for name, path in files.items()})


@pytest.mark.real_model
def test_ollama_serves_through_it_by_any_name_host_and_origin(rig):
    host, rig.env["KEY"] = rig.host("a"), KEY
    import_image(rig, host, ollama_layer(), "ollama")
    command = ["sh", "-c", OLLAMA, "{model}", "{host}:{port}"]
    chat = contained("ollama", command=command, memory="2 GiB", alias=["chat", "gpt-4o"])
    rig.declare(a={"gateway": GATEWAY, "services": {"chat": chat}})
    rig.apply()
    # Ollama refuses each of these by itself, and knows no such model.
    headers = {"Host": "gateway:4000", "Origin": "https://page.example"}
    direct = openai.DefaultHttpxClient(trust_env=False)
    given = {"max_retries": 0, "http_client": direct, "default_headers": headers}
    client = openai.OpenAI(base_url=f"{url_of(host)}/v1", api_key=KEY, **given)
    for name in ("chat", "gpt-4o"):
        stream = client.chat.completions.create(
            model=name, messages=HELLO, max_tokens=8, stream=True
        )
        assert "".join(part.choices[0].delta.content or "" for part in stream)
    assert client.models.retrieve("gpt-4o").state == "answering"
    rig.sparkform("verify")
