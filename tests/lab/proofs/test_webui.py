"""The real Open WebUI as an app, with a real browser. SPARKFORM_SCREENSHOT names a file to keep."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from sparkform.lab.cache import cached
from sparkform.lab.image import mirror
from support.rig import ROOT, service

ENTRY = 'ENTRYPOINT ["python3", "-c", "import open_webui; open_webui.app()", "serve"]'
VARIABLES = "ENV PATH=/usr/bin PYTHONPATH=/opt/site DATA_DIR=/app/backend/data"
# A lab host has no internet, and the small model has no use for further tasks or for tools.
OFFLINE = {"OFFLINE_MODE": "true", "RAG_EMBEDDING_ENGINE": "openai"}
OFFLINE |= {f"ENABLE_{task}_GENERATION": "false" for task in ("TITLE", "TAGS", "FOLLOW_UP")}
OFFLINE["DEFAULT_MODEL_METADATA"] = '{"capabilities": {"builtin_tools": false}}'


def install(root):
    assert sys.version_info[:2] == (3, 11), (
        "the image has Debian 12's Python; use PYTHON=python3.11"
    )
    system = "--mode=root", "--variant=essential", "--include=python3,libgomp1,libstdc++6"
    subprocess.run(["mmdebstrap", *system, "bookworm", root, mirror()], check=True)
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"
    # Its Redis client needs the second before Python 3.11.3, which pip cannot know of the image.
    subprocess.run([*pip, f"--target={root}/opt/site", "open-webui", "async-timeout"], check=True)


@pytest.mark.real_model
def test_a_browser_picks_a_sleeping_model_and_gets_its_answer(rig):
    host, example = rig.host("a"), yaml.safe_load((ROOT / "inventories/team.yaml").read_text())
    with subprocess.Popen(
        ["tar", "-c", "-C", cached("open-webui", install), "."], stdout=subprocess.PIPE
    ) as tar:
        command = f"sudo docker import -c '{ENTRY}' -c '{VARIABLES}' -c 'WORKDIR /app' - open-webui"
        ssh = ["ssh", "-F", rig.lab.ssh_config, host.address, command]
        subprocess.run(ssh, stdin=tar.stdout, check=True)
    app = example["hosts"]["spark-a"]["apps"]["webui"] | {"image": "open-webui"}
    app["env"] |= OFFLINE
    rig.env |= {"KEY_WEBUI": "the-pages-key", "WEBUI_SECRET": "signs-its-logins-and-is-long-enough"}
    rig.env["WEBUI_ADMIN_PASSWORD"] = password = "the-administrators-own"
    writer = service(start="on-demand", context=8192, args=["--temp", "0"])
    services = {"chat": service(), "writer": writer}
    gateway = {"keys": {"webui": {"env": "KEY_WEBUI"}}}
    memory = {"total": "16 GiB", "reserve": "1 GiB"}
    rig.declare(
        a={"gateway": gateway, "memory": memory, "services": services, "apps": {"webui": app}}
    )
    rig.apply()
    host.run("systemctl stop sparkform-writer")

    def state():
        return {s["name"]: s["state"] for s in rig.report("status")["spark-a"]["services"]}

    assert state()["writer"] == "asleep"
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page(viewport={"width": 1000, "height": 560})
        page.set_default_timeout(120_000)
        try:
            page.goto(f"http://{host.address}:8080")
            page.locator("input[type=email]").fill(app["env"]["WEBUI_ADMIN_EMAIL"])
            page.locator("input[type=password]").fill(password)
            page.keyboard.press("Enter")
            page.get_by_role("button", name="Okay, Let's Go!").click()
            page.locator("button[id^=model-selector]").first.click()
            page.locator("[data-value=writer]").click()
            page.locator("#chat-input").fill("What is the capital of France?")
            page.keyboard.press("Enter")
            expect(page.locator("#response-content-container")).to_contain_text(
                "Paris", timeout=300_000
            )
            page.wait_for_timeout(3000)
        finally:
            page.screenshot(path=os.environ.get("SPARKFORM_SCREENSHOT", rig.folder / "page.png"))
    assert state() == dict.fromkeys(("gateway", "chat", "writer", "webui"), "answering")
    rig.sparkform("verify")
