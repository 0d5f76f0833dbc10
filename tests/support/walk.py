"""A fleet of three hosts that one thing after another happens to."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from random import Random

from support import host_faults
from support.apps import notes_at, publish_notes
from support.checkouts import clone, commit, git, hashed, working_in
from support.clients import GATEWAY, KEY, ask, chat
from support.crowd import tiny_service, trust
from support.rig import PORT, pid, send, show, until

A, B, C = "spark-a", "spark-b", "spark-c"
WORKER = "sparkform.rpc.pair.50052.service"
SLEEPERS, GATEWAY_UNIT = ("early", "late"), "sparkform.gateway.service"
FLOOD = 300
PLANT = """
for folder in /var/lib/sparkform/{models,cache}/* /var/lib/sparkform/partial /opt/sparkform/builds/*
do
    [ -d "$folder" ] && [ ! -e "$folder/mine.gguf" ] || continue
    echo "$folder" >"$folder/mine.gguf" && echo "$folder"
done
"""


class Walk:
    """`alone` stays on a, `pair` spans a and c, and `rover` moves between b and c.

    Each host has a gateway. `early` and `late` are on demand on b, where only one of them fits.
    An app on a keeps notes, and takes one after each step.
    """

    def __init__(self, rig, registry, seed):
        # Apart, since how often a gateway is asked depends on the clock.
        self.rig, self.random, self.doors = rig, Random(seed), Random(seed)
        self.hosts = {letter: rig.host(letter) for letter in "abc"}
        self.where = {"alone": "a", "pair": "a", "rover": "b", "early": "b", "late": "b"}
        self.keys = {name: {"port": PORT + n, "number": n} for n, name in enumerate(self.where)}
        self.keys["pair"]["workers"] = [C]
        for name in SLEEPERS:
            self.keys[name] |= {"start": "on-demand", "memory": "2 GiB"}
        rig.env["KEY"] = KEY
        # The last is the guest's key, and the others have been replaced.
        self.guest_keys = ["guest-0"]
        trust(self.hosts["a"], registry)
        self.images, self.notes = [publish_notes(registry, version) for version in range(3)], []
        self.app = {"name": "notes", "version": 1, "volume": "data"}
        self.planted = {letter: set() for letter in self.hosts}
        rig.lab.cable((A, 0), (C, 0))
        self.apply(0)
        self.plant()

    def step(self):
        """Choose the next step, and give its name and a function that takes it."""
        steps = {
            self.edit: 14,
            self.bad_edit: 8,
            self.move: 5,
            self.bad_move: 4,
            self.kill: 14,
            self.freeze: 3,
            self.reboot: 8,
            self.cut_power: 6,
            self.cut_link: 3,
            self.edit_on_a_full_disk: 4,
            self.edit_with_a_full_run_folder: 4,
            self.edit_with_a_read_only_etc: 4,
            self.kill_a_switch: 4,
            self.damage_records: 4,
            self.prune: 12,
            self.kill_a_gateway: 4,
            self.flood: 4,
            self.restart: 3,
            self.pause_and_resume: 3,
            self.edit_the_app: 12,
            self.break_the_app: 4,
            self.edit_the_app_beside_a_bad_edit: 4,
            self.kill_the_apps_switch: 5,
            self.rotate_a_key: 6,
            self.apply_from_a_second_checkout: 4,
        }
        (step,) = self.random.choices(list(steps), list(steps.values()))
        name = self.random.choice(list(self.where))
        return f"{step.__name__} ({name})", lambda: step(name)

    def check(self):
        """With no run, all answer again; the owner's files are whole; `status` says what is so."""
        for name in self.where:
            until(lambda name=name: self.is_up(name) and self.answers(name), 200)
        host = self.hosts["a"]
        until(lambda: notes_at(host) is not None, 200)
        self.notes.append(note := f"note-{len(self.notes)}")
        assert notes_at(host, note) == self.notes
        for letter, folders in self.planted.items():
            found = self.hosts[letter].run(
                f"for f in {' '.join(folders)}; do cat $f/mine.gguf; done"
            )
            assert set(found.stdout.split()) == folders
        # A group's restart can be under way while its old head still answers.
        until(lambda: self.states() == self.expected_states(), 200)
        for host in self.hosts.values():
            # A gateway that has just come back takes a moment to be seen by the others.
            for name in self.where.keys() - SLEEPERS:
                until(lambda host=host, name=name: chat(host, name)[0] == 200, 40)
        *old, new = self.guest_keys
        assert self.takers(new) == {A, B, C} and not any(map(self.takers, old))

    def expected_states(self):
        loaded = [name for name in self.where if self.is_active(name)]
        assert len(set(SLEEPERS).intersection(loaded)) < 2
        return {
            n: "answering" if n in loaded or n not in SLEEPERS else "asleep" for n in self.where
        }

    def edit(self, name):
        self.change(name)
        self.apply(0)
        self.plant()

    def bad_edit(self, name):
        self.keys[name]["args"] = ["--temp", "hot"]
        self.apply(1)
        del self.keys[name]["args"]

    def edit_the_app(self, _):
        self.change_the_app()
        self.apply(0)

    def break_the_app(self, _):
        before, self.app["version"] = self.app["version"], 0
        self.apply(1)
        self.app["version"] = before
        self.prune(None)

    def edit_the_app_beside_a_bad_edit(self, _):
        self.change_the_app()
        self.bad_edit("alone")

    def kill_the_apps_switch(self, _):
        self.change_the_app()
        self.kill_the_switch_on(self.hosts["a"], self.random.uniform(0, 6))
        # Either version may be the one that runs now.
        until(lambda: notes_at(self.hosts["a"]) is not None, 200)
        self.notes.append("between")
        assert notes_at(self.hosts["a"], "between") == self.notes
        self.prune(None)
        self.apply(0)

    def change_the_app(self):
        choices = {"name": ("notes", "wiki"), "version": (1, 2), "volume": ("data", "db")}
        key = self.random.choice(list(choices))
        (self.app[key],) = set(choices[key]) - {self.app[key]}

    def rotate_a_key(self, _):
        """The first run may leave hosts out, and must then name each of them."""
        old, b = self.new_guest_key(), self.hosts["b"]
        self.declare()
        how = self.random.choice(["every host", "b alone", "b is off"])
        if how == "b alone":
            said = self.rig.apply("--limit", B, status=1)
            assert self.takers(old) == {A, C} and f"{B} still takes" not in said
            assert f"{A} still takes" in said and f"{C} still takes" in said
        elif how == "b is off":
            b.power_off()
            assert f"{B} still takes" in self.rig.apply(status=1)
            b.power_on()
            until(lambda: self.takers(old) == {B}, 120)
        self.apply(0)
        assert not self.takers(old)

    def apply_from_a_second_checkout(self, _):
        """It is one commit behind, and that commit replaced a key."""
        self.declare()
        commit(self.rig.folder)
        other = clone(self.rig.folder, f"checkout-{len(self.guest_keys)}")
        old = self.new_guest_key()
        self.declare()
        newer = commit(self.rig.folder)
        self.rig.apply()
        # With the lock file, which that run may have changed.
        commit(self.rig.folder)
        with working_in(self.rig, other):
            assert f"{newer[:10]}, which this checkout lacks" in self.rig.apply(status=1)
            assert not self.takers(old)
            git(other, "pull", "-q")
            self.rig.apply()

    def new_guest_key(self):
        """Give the one that it replaces."""
        self.guest_keys.append(f"guest-{len(self.guest_keys)}")
        return self.guest_keys[-2]

    def takers(self, key):
        hosts = self.hosts.values()
        return {host.name for host in hosts if ask(host, "/v1/models", key=key)[0] == 200}

    def move(self, _):
        self.where["rover"] = "bc"[self.where["rover"] == "b"]
        self.apply(0)
        self.plant()

    def bad_move(self, _):
        before = self.where["rover"]
        self.where["rover"] = "bc"[before == "b"]
        self.bad_edit("rover")
        self.where["rover"] = before

    def kill(self, name):
        host, unit = self.a_process_of(name)
        killed = send(host, "KILL", unit)
        until(lambda: pid(host, unit) != killed)

    def freeze(self, name):
        host, unit = self.a_process_of(name)
        frozen = send(host, "STOP", unit)
        assert self.states()[name] != "answering" or pid(host, unit) != frozen
        until(lambda: pid(host, unit) != frozen, 120, 2)

    def kill_a_gateway(self, name):
        host = self.hosts[self.where[name]]
        host.run(f"systemctl kill --signal=KILL {GATEWAY_UNIT} sparkform.door.service", check=False)

    def flood(self, name):
        """All are answered, through a restart of the gateways, and no bystander waits for them."""
        host, other = self.hosts[self.doors.choice("abc")], "rover" if name == "alone" else "alone"
        self.declare()
        with ThreadPoolExecutor(FLOOD) as threads:
            texts = ("x" * 50_000 * (number % 2) for number in range(FLOOD))
            bodies = ({"unread": t, "model": name, "prompt": "a", "max_tokens": 1} for t in texts)
            asked = [threads.submit(ask, host, "/v1/completions", b, seconds=600) for b in bodies]
            for path in ("/health", "/metrics", "/v1/models"):
                assert ask(host, path, seconds=20)[0] == 200
            assert chat(host, other, seconds=20)[0] == 200
            self.rig.sparkform("restart", "gateway")
        assert {one.result()[0] for one in asked} == {200}

    def restart(self, name):
        self.declare()
        self.rig.sparkform("restart", name)

    def pause_and_resume(self, name):
        self.declare()
        self.rig.sparkform(
            "pause", target := self.random.choice([name, f"spark-{self.where[name]}"])
        )
        assert not self.answers(name) and not self.is_active(name)
        self.rig.sparkform("resume", target)

    def reboot(self, name):
        self.a_process_of(name)[0].reboot()

    def cut_power(self, name):
        (host := self.a_process_of(name)[0]).power_off()
        host.power_on()

    def cut_link(self, _):
        with host_faults.dropped_packets(self.hosts["c"], "enp1s0*"):
            assert not self.answers("pair", seconds=self.random.choice([2, 20]))

    def edit_on_a_full_disk(self, name):
        self.edit_despite(host_faults.full_disk, name)

    def edit_with_a_full_run_folder(self, name):
        self.edit_despite(host_faults.full_run_folder, name)

    def edit_with_a_read_only_etc(self, name):
        self.edit_despite(host_faults.read_only_etc, name)

    def kill_a_switch(self, name):
        self.keys[name]["slots"] = self.keys[name].get("slots", 4) % 4 + 1
        self.kill_the_switch_on(self.hosts[self.where[name]], self.random.uniform(0, 2))

    def kill_the_switch_on(self, host, pause):
        self.declare()
        run, job = self.rig.start("sparkform", "apply", "-y"), "sparkform.job.switch.service"
        until(lambda: pid(host, job) or run.poll() is not None, 120, 0.1)
        time.sleep(pause)
        host.run(f"systemctl kill --signal=KILL {job}", check=False)
        run.wait(300)
        print(self.rig.output())

    def damage_records(self, name):
        host_faults.damage_records(host := self.hosts[self.where[name]])
        host.reboot()

    def prune(self, _):
        self.declare()
        self.rig.sparkform("prune", "-y", *self.random.choice([[], ["--previous"]]))

    def edit_despite(self, fault, name):
        before = deepcopy(self.keys)
        # Not `slots`, which the gateway would fail on before the switch is reached.
        self.keys[name]["env"] = {"EDITED": "1"}
        with fault(self.hosts[self.where[name]]):
            self.apply(1)
        self.keys = before

    def change(self, name):
        key = self.random.choice(["slots", "number"])
        self.keys[name][key] = self.random.choice(
            [n for n in (1, 2, 3, 4) if n != self.keys[name].get(key)]
        )

    def declare(self):
        gateway = GATEWAY | {"keys": GATEWAY["keys"] | hashed(guest=self.guest_keys[-1])}
        hosts = {letter: {"gateway": gateway, "services": {}} for letter in self.hosts}
        hosts["b"]["memory"] = {"total": "6.5 GiB", "reserve": "1 GiB"}
        volumes = {"volumes": {self.app["volume"]: "/app/data"}}
        hosts["a"]["apps"] = {self.app["name"]: self.images[self.app["version"]] | volumes}
        for name, letter in self.where.items():
            hosts[letter]["services"][name] = tiny_service(self.rig, **self.keys[name])
        self.rig.declare(**hosts, links=[{"hosts": [A, C]}])

    def apply(self, status):
        self.declare()
        self.rig.apply(status=status)

    def plant(self):
        for letter, host in self.hosts.items():
            self.planted[letter].update(host.run(PLANT).stdout.split())

    def a_process_of(self, name):
        assert name not in SLEEPERS or self.answers(name)
        if name == "pair" and self.random.random() < 0.5:
            return self.hosts["c"], WORKER
        return self.hosts[self.where[name]], f"sparkform-{name}.service"

    def is_active(self, name):
        unit = f"sparkform-{name}.service"
        return show(self.hosts[self.where[name]], "ActiveState", unit) == "active"

    def is_up(self, name):
        return name in SLEEPERS or self.is_active(name)

    def answers(self, name, seconds=20):
        """Through any of the gateways."""
        host = self.hosts[self.doors.choice("abc")]
        return chat(host, name, seconds=seconds)[0] == 200

    def states(self):
        self.declare()
        self.rig.start("sparkform", "status", "--json", log="status.log").wait(300)
        output = self.rig.output("status.log")
        hosts = json.loads(output[output.index('{\n  "hosts"') :])["hosts"]
        found = {s["name"]: s["state"] for h in hosts.values() for s in h.get("services", ())}
        print("status:", found, [p["problem"] for h in hosts.values() for p in h["problems"]])
        return {name: found.get(name) for name in self.where}
