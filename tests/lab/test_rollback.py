import shutil

from support.crowd import tiny_service
from support.host_faults import fill, make_room
from support.rig import answers, argv_of, completes, pid, service, show, until

SWITCH = "sparkform.job.switch.service"


def wrapped(rig, build, script):
    """The real build behind a script, which runs before it is asked to serve."""
    folder = rig.folder / "wrapped"
    shutil.copytree(build, folder, symlinks=True)
    (folder / "llama-server").rename(folder / "real")
    (folder / "llama-server").write_text(
        f'#!/bin/sh\n[ "$1" != --model ] || {{ {script}; }}\nexec "${{0%/*}}/real" "$@"\n'
    )
    return {"prebuilt": str(folder)}


def test_a_switch_is_safe_from_a_killed_controller_and_from_a_power_cut(
    rig, served, llama_cpp_build
):
    healthy = argv_of(served)
    rig.serve(chat=service(llama_cpp=wrapped(rig, llama_cpp_build, "sleep 4; exit 1")))

    def interrupt():
        controller = rig.start("pyinfra", "-y", "inventory.py", "deploy.py")
        until(lambda: show(served, "SubState") == "start-post")
        controller.kill()

    interrupt()
    until(lambda: show(served, "ActiveState", SWITCH) == "inactive")
    assert argv_of(served) == healthy and answers(served)

    interrupt()
    served.power_off()
    served.power_on()
    until(lambda: show(served, "ActiveState") == "active")
    assert argv_of(served) == healthy and answers(served)


def test_the_old_version_stays_or_returns_when_run_is_full(rig, llama_cpp_build):
    host = rig.host("a")
    rig.serve(chat=tiny_service(rig))
    rig.apply()
    healthy, first = argv_of(host), pid(host)
    fill(host, "/run")
    host.run("mount -o remount,size=$(($(df --output=size /run | tail -1) + 8000))k /run")
    rig.serve(chat=tiny_service(rig, slots=2))
    assert "/run is full" in rig.apply(status=1) and pid(host) == first

    make_room(host, "/run")
    failing = wrapped(rig, llama_cpp_build, "until [ -e /run/filling ]; do sleep 0.2; done; exit 1")
    rig.serve(chat=tiny_service(rig, llama_cpp=failing))
    run = rig.start("sparkform", "apply", "-y")
    until(lambda: show(host, "SubState") == "start-post")
    host.run("mount -o remount,size=$(($(df --output=used /run | tail -1) + 64))k /run")
    host.run("touch /run/filling")
    assert run.wait(120) == 1 and "answering again" in rig.output()
    assert argv_of(host) == healthy and completes(host)


def test_a_power_cut_inside_dpkg_leaves_no_host_unguarded(rig):
    host = rig.host("a")
    host.put("/usr/sbin/policy-rc.d", "#!/bin/sh\nrm $0; exec sleep 600\n", 0o755)
    rig.serve(chat=service())
    dead = rig.start("pyinfra", "-y", "inventory.py", "deploy.py")
    until(lambda: not host.run("ls /usr/sbin/policy-rc.d", check=False).stdout)
    dead.kill()
    host.power_off()
    host.power_on()
    rig.apply()
    assert "-s 100,100" in host.run("ps -o args= -C earlyoom").stdout
    assert not host.run("dpkg --audit").stdout
