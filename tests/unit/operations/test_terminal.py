"""What an owner sees in a terminal of 80 columns."""

from support.rig import PORT, service

A = "spark-a"


def test_everything_fits_and_the_prompt_follows_the_summary(fake):
    def declare(**keys):
        chat = service(listen="lan", api_key="none", **keys)
        parked = service(port=PORT + 1, enabled=False)
        fake.declare(a={"services": {"chat": chat, "parked": parked}})

    def run(*argv, typed="", status=0):
        exited, lines = fake.in_a_terminal(*argv, typed=typed)
        assert exited == status and max(map(len, lines)) <= 80
        return "\n".join(lines).strip()

    host, url = fake.host("a"), f"http://{fake.host('a').address}:{PORT}/v1"
    declare()
    run("sparkform", "check")
    declined = run("sparkform", "apply", typed="\n", status=1)
    assert declined.index("start chat: it is new") < declined.index("[y/N]")
    assert declined.endswith("Nothing was changed.") and host.is_untouched
    assert f"chat answers at {url}" in run("sparkform", "apply", typed="y\n")
    shown = run("sparkform", "status")
    assert url in shown and "parked" in shown

    bare = run("pyinfra", "-y", "inventory.py", "deploy.py")
    assert len(bare.splitlines()) < 50 and url in bare.partition("Disconnecting")[2]
    declare(context=1024)
    assert "restart chat: context 512 -> 1k" in run("sparkform", "plan", status=3)
    declare(args=["--temp", "hot"])
    run("sparkform", "apply", "-y", status=1)
