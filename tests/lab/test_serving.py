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
    repeat = rig.run("pyinfra", "-y", "-vv", "inventory.py", "deploy.py")
    assert "] Success" not in repeat
    assert repeat.count(">>> ") == 1, "one command answers for every role"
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


def test_keys_rotate_are_kept_when_unset_and_never_show(rig):
    keys = {"api_key": {"env": "KEY"}, "env": {"PRIVATE": {"env": "PRIVATE"}}}
    rig.serve(chat=service(listen="lan", **keys))
    host = rig.host("a")
    assert "$KEY is not set" in rig.apply(status=1)
    assert not host.run("ls -d /opt/sparkform", check=False).stdout

    private = 'planted-3 "a" $b \\c `d` %e\nline two'
    verbose = "-vvv", "--debug", "--diff", "-y", "inventory.py", "deploy.py"
    output = rig.run("pyinfra", *verbose, KEY="planted-1", PRIVATE=private)
    assert answers(host, key="planted-1") and not answers(host)
    assert f"PRIVATE={private}\0" in host.run(f"cat /proc/{pid(host)}/environ").stdout

    first = pid(host)
    assert "keeps the host's" in rig.apply()
    assert pid(host) == first
    rig.sparkform("verify")

    output += rig.run("pyinfra", *verbose, KEY="planted-2")
    assert answers(host, key="planted-2") and not answers(host, key="planted-1")
    output += rig.sparkform("verify", "-v", KEY="planted-2")
    assert "planted-" not in output
    assert not host.run("grep -rl planted-1 /etc/sparkform", check=False).stdout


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
