from itertools import pairwise

from sparkform.agent.memory_usage import meminfo
from support.rig import (
    PORT,
    answers,
    pid,
    report_memory,
    send,
    service,
    show,
    until,
)

GIB = 2**20  # in kB


def test_engines_start_one_at_a_time_at_boot_and_swap_ports_in_a_switch(rig):
    host, names = rig.host("a"), ["one", "three", "two"]
    for shift in (0, 1):
        ports = {name: PORT + (index + shift) % 3 for index, name in enumerate(names)}
        rig.serve(**{name: service(port=port) for name, port in ports.items()})
        rig.apply()
    host.reboot()
    units = [f"sparkform-{name}.service" for name in names]
    until(lambda: all(show(host, "ActiveState", unit) == "active" for unit in units))
    for earlier, later in pairwise(units):
        answered = int(show(host, "ActiveEnterTimestampMonotonic", earlier))
        assert answered < int(show(host, "ExecMainStartTimestampMonotonic", later))


def test_low_memory_costs_the_engine_and_not_ssh_or_a_larger_bystander(rig):
    host = rig.host("a")
    report_memory(host, SwapTotal=16 * GIB, SwapFree=16 * GIB)
    rig.serve(chat=service())
    rig.apply()
    host.run(
        "systemd-run --unit=bystander python3 -c 'import time; x = b\"x\" * 2**30; time.sleep(600)'"
    )
    engine, bystander = pid(host), pid(host, "bystander")

    def resident(process):
        return int(host.run(f"ps -o rss= -p {process}").stdout)

    until(lambda: resident(bystander) > 2 * resident(engine))
    # Stopped, it outlives the signal until its memory has been reported free, as real memory is.
    send(host, "STOP")
    # earlyoom 1.8 measures what is available against what programs hold.
    held = {"MemAvailable": 200_000, "AnonPages": meminfo()["MemTotal"] // 1024 - 200_000}
    report_memory(host, SwapTotal=16 * GIB, SwapFree=16 * GIB, **held)
    until(lambda: "4000" in host.run(f"grep ShdPnd /proc/{engine}/status").stdout, 30, 0.05)
    report_memory(host)
    host.run(f"kill -CONT {engine}")
    until(lambda: pid(host) != engine)
    assert pid(host, "bystander") == bystander
    assert host.run("journalctl -u earlyoom | grep -c 'to process'").stdout.strip() == "1"
    until(lambda: answers(host))

    until(lambda: show(host, "ActiveState") == "active")
    host.run("systemctl stop earlyoom")
    report_memory(host, MemAvailable=100_000)
    until(lambda: "the host had only" in host.run("journalctl -u sparkform-chat").stdout, 60)
    assert pid(host, "bystander") == bystander
