from hashlib import sha256

from support.rig import MODEL, MODEL_FILE, REPO, answers, service

STORE = "/var/lib/sparkform"


def downloaders(hub):
    return {request.client for request in hub.requests if request.listener == "cdn"}


def test_the_controller_carries_models_to_storage_in_a_home_folder(rig, model):
    host = rig.host("a")
    keys = {"download": "controller", "storage": "~/models"}
    rig.declare(a=keys | {"services": {"chat": service()}})
    digest = sha256(model.read_bytes()).hexdigest()
    host.put(f"/home/nvidia/models/sparkform/partial/{digest}", model.read_bytes()[:999])
    rig.apply()
    assert answers(host) and downloaders(rig.hub) == {rig.lab.gateway}
    host.run(f"ls /home/nvidia/models/sparkform/models/*/{MODEL_FILE}")


def test_models_already_on_the_host_are_used_and_never_deleted(rig, model):
    host, content = rig.host("a"), model.read_bytes()
    cache = f"/home/nvidia/.cache/huggingface/hub/models--{REPO.replace('/', '--')}"
    blob = f"{cache}/blobs/{sha256(content).hexdigest()}"
    host.put(blob, content)
    own = service(model={"path": "~/models/own.gguf"}, memory="1 GiB", port=30001)
    rig.serve(chat=service(model=MODEL), own=own)
    host.run(f"cd /home/nvidia; install -d -m 700 -o nvidia models; ln -s {blob} models/own.gguf")
    rig.apply()
    assert answers(host) and answers(host, port=30001)
    assert host.address not in downloaders(rig.hub)
    host.run(f"cp --remove-destination {blob} /home/nvidia/models/own.gguf")
    (change,) = rig.report("apply", "-y")["spark-a"]["changes"]
    assert change.startswith("restart own") and "own.gguf has changed since it started" in change
    rig.sparkform("plan")
    rig.sparkform("destroy", "-y", "--models")
    host.run("test -s /home/nvidia/models/own.gguf")
