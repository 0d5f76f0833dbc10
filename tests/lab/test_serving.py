from support.encoders import reranker
from support.rig import PORT, answers, argv_of, pid, post, service, show, until


def test_first_run_repeat_changed_setting_and_reboot(rig):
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
    assert "+    --ctx-size 1024" in rig.sparkform("plan", "--diff", status=3)
    assert pid(host) == first
    rig.apply()
    assert "1024" in argv_of(host)

    host.reboot()
    until(lambda: show(host, "ActiveState") == "active")
    assert answers(host)
    rig.sparkform("plan")


def test_embedding_and_reranking(rig):
    ranker = service(model={"file": str(reranker())}, task="rerank", port=PORT + 1)
    rig.serve(embed=service(task="embed"), rank=ranker)
    rig.apply()
    host = rig.host("a")
    assert len(post(host, "/v1/embeddings", {"input": "Paris"})[1]["data"][0]["embedding"]) == 576
    documents = ["Bananas are yellow.", "Paris is the capital of France."]
    body = {"query": "What is the capital of France?", "documents": documents}
    results = post(host, "/v1/rerank", body, port=PORT + 1)[1]["results"]
    assert max(results, key=lambda result: result["relevance_score"])["index"] == 1
    rig.sparkform("verify")


def test_a_draft_model_is_used(rig):
    rig.serve(chat=service(draft=service()["model"]))
    rig.apply()
    body = {"prompt": "One, two, three,", "n_predict": 16, "temperature": 0}
    assert post(rig.host("a"), "/completion", body)[1]["timings"]["draft_n"] > 0
