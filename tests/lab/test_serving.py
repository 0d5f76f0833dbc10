import pytest

from support.encoders import reranker
from support.rig import PORT, answers, argv_of, pid, post, service, show, until

pytestmark = pytest.mark.real_model


def test_first_run_repeat_changed_setting_and_reboot(rig):
    # Each command starts from nothing, as an owner's does.
    rig.forks = None
    rig.serve(chat=service())
    host = rig.host("a")
    plan = rig.sparkform("plan", status=3)
    assert "start chat: it is new" in plan
    assert not rig.inventory.with_suffix(".lock").exists()
    assert not host.run("ls -d /opt/sparkform /run/sparkform", check=False).stdout

    rig.run("pyinfra", "-y", "inventory.py", "deploy.py")
    assert answers(host)
    assert host.run(f"ps -o user:20= -p {pid(host)}").stdout.strip() == "sparkform"
    rig.sparkform("verify")

    first = pid(host)
    rig.hub.reset_counts()
    rig.sparkform("plan", "--locked")
    assert (pid(host), rig.hub.requests) == (first, [])

    rig.serve(chat=service(context="1k"))
    assert "+    --ctx-size 4096" in rig.sparkform("plan", "--diff", status=3)
    assert pid(host) == first
    rig.apply()
    assert "4096" in argv_of(host)

    host.reboot()
    until(lambda: show(host, "ActiveState") == "active")
    assert answers(host)


def test_embedding_reranking_and_drafting(rig):
    ranker = service(model={"file": str(reranker())}, task="rerank", port=PORT + 1)
    drafting = service(draft=service()["model"], port=PORT + 2)
    rig.serve(embed=service(task="embed"), rank=ranker, chat=drafting)
    rig.apply()
    host = rig.host("a")
    assert len(post(host, "/v1/embeddings", {"input": "Paris"})[1]["data"][0]["embedding"]) == 576
    documents = ["Bananas are yellow.", "Paris is the capital of France."]
    body = {"query": "What is the capital of France?", "documents": documents}
    results = post(host, "/v1/rerank", body, port=PORT + 1)[1]["results"]
    assert max(results, key=lambda result: result["relevance_score"])["index"] == 1
    rig.sparkform("verify")

    body = {"prompt": "One, two, three,", "n_predict": 8, "temperature": 0}
    assert post(host, "/completion", body, port=PORT + 2)[1]["timings"]["draft_n"] > 0
