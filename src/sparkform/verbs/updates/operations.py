"""Take one wave of hosts through a system update. After any failure, no further step begins."""

from functools import partial
from subprocess import PIPE

from sparkform.fleet.node import Node
from sparkform.fleet.plan import Step
from sparkform.fleet.run_checks import run_checks
from sparkform.resources.machine.platform.facts import ReadPlatform
from sparkform.resources.machine.platform.hazards import bare_kernel, of_platform
from sparkform.resources.units.plan import query as units_query
from sparkform.runtime import jobs
from sparkform.runtime.fleet_facts import read_hosts
from sparkform.runtime.operation import Change, Changes, Result, converging
from sparkform.runtime.remote import Remote, here
from sparkform.runtime.run import Refusal, node_of
from sparkform.spec.problems import Invalid
from sparkform.verbs.updates.desired import Wave, waves_of
from sparkform.verbs.updates.facts import PendingUpdates, ReadBoot, ReadFirmware, ReadUpdates
from sparkform.verbs.updates.hazards import TO_ACCEPT, foreseen, gpu_loss, harms, objection
from sparkform.verbs.updates.host import FinishUpdate, ResumeAllUnits
from sparkform.verbs.updates.plan import (
    Rollout,
    is_due,
    needs_verifying,
    plan_download,
    plan_install,
)
from sparkform.verbs.updates.reboot import call_through_outages, reboot


def waves(node: Node) -> list[Wave]:
    """Give those with a host in this run, in their order."""

    def order() -> list[Wave]:
        found = read_hosts(node, node.fleet.hosts, _is_unfinished, strict=False)
        ordered = waves_of(node.fleet, [host for host in found if found[host]])
        return [wave for wave in ordered if not here().run.hosts().keys().isdisjoint(wave)]

    return here().run.once("waves", order)


@converging
def download_updates(node: Node, wave: Wave, is_accepted: bool) -> Changes[Rollout]:
    """Every host passes this for every wave, which makes the later waves wait."""
    if node.name not in wave:
        return {}
    _halt_after_a_failure("it was not updated")
    rollout = read_hosts(node, wave, _pending)
    if absent := [host for host in wave if host not in rollout]:
        raise Refusal(
            f"it was not updated: it serves together with {' and '.join(absent)}, "
            "which failed or is outside --limit"
        )
    if loans := (units := here().read(units_query(node))).loans:
        fix = "wait for it to end, or leave the host out with --limit"
        raise Refusal(f"it was not updated, since the job {loans[0].job} is running; {fix}")
    if units.pauses:
        fix = "run `sparkform resume` first, or leave it out with --limit"
        raise Refusal(f"it was not updated, since it is paused, wholly or in part; {fix}")
    # A plan only tells of it, since the `system` settings that may cure it are not yet made.
    if here().run.state.is_executing and not is_accepted and (reason := objection(rollout)):
        raise Refusal(f"it was not updated: {reason}")
    for hazard in foreseen(own := rollout[node.name]):
        here().warn(f"this update brings a known hazard: {hazard}")
    _doubt_firmware(own.firmware.doubts)
    if node.spec.uses_gpu and (fault := gpu_loss(own)):
        raise Refusal(f"it was not updated: {fault}")
    yield from _despite_outages(plan_download(node, rollout))
    return rollout


@converging
def install_updates(node: Node, rollout: Result[Rollout]) -> Changes[None]:
    _halt_after_a_failure("it was not updated")
    hazards = _hazards(node) if rollout.own[node.name].is_due else {}
    return _despite_outages(plan_install(node, rollout.own, here().run.id, hazards))


@converging
def reboot_host(node: Node, rollout: Result[Rollout]) -> Changes[None]:
    remote = here()

    def restart() -> None:
        try:
            _halt_after_a_failure("it was not rebooted")
            pinned = rollout.own[node.name].boot.pinned
            if (boot := remote.read(ReadBoot(node.spec.uses_gpu, pinned=pinned))).bare_kernel:
                raise Refusal(f"it was not rebooted: {bare_kernel(boot.bare_kernel)}")
        except Refusal:
            remote.call(ResumeAllUnits())
            raise
        if boot.awaits_reboot and remote.is_local:
            raise Refusal(
                "the updates are installed, and this run cannot outlast its own machine's reboot. "
                "Run `sudo reboot`, and afterwards `sparkform ota` again, to converge and verify"
            )
        if boot.awaits_reboot:
            reboot(remote, boot.id)

    if is_due(rollout.own):
        yield Change(restart, *(["reboot"] if rollout.own[node.name].is_due else []))


@converging
def look_for_harm(node: Node, rollout: Result[Rollout], is_accepted: bool) -> Changes[None]:
    """The host's update stays unfinished, so a rerun halts here too until the harm is mended."""
    remote = here()

    def look() -> None:
        if not (begun := remote.read(ReadBoot(gpu=False)).update):
            return
        firmware = remote.read(ReadFirmware(node.spec.proxy_url()))
        left = [f"fwupd offers to {line}, which is yet to be done" for line in firmware.offers]
        found = harms(begun, _hazards(node), firmware)
        if found and not is_accepted:
            raise Refusal("\n".join([*found, TO_ACCEPT]))
        _doubt_firmware(firmware.doubts + left)

    if needs_verifying(rollout.own):
        yield Change(look)


@converging
def verify_host(node: Node, rollout: Result[Rollout]) -> Changes[None]:
    def verify() -> None:
        passwords = here().run.sudo_passwords
        done = run_checks(
            node.fleet.inventory, [node.name], output=PIPE, sudo_passwords=passwords, wakes=True
        )
        if done.returncode:
            raise Refusal(f"it fails its checks\n{done.stdout}")
        here().call(FinishUpdate())
        here().run.report(node.name).findings["verified"] = True

    if needs_verifying(rollout.own):
        yield Change(verify, "verify")


def _is_unfinished(node: Node, remote: Remote) -> bool:
    return bool(remote.read(ReadBoot(gpu=False)).update)


def _pending(node: Node, remote: Remote) -> PendingUpdates:
    return remote.read(ReadUpdates(node.spec.uses_gpu, node.spec.proxy_url()))


def _hazards(node: Node) -> dict[str, Invalid]:
    return of_platform(node, here().read(ReadPlatform(node.spec.uses_gpu)))


def _doubt_firmware(doubts: list[str]) -> None:
    here().run.report(here().name).findings["firmware_in_doubt"] = bool(doubts)
    for doubt in doubts:
        here().warn(doubt)


def _despite_outages(step: Step | None) -> Changes[None]:
    """An upgrade restarts sshd and the network, and its job goes on regardless."""
    if step:
        call = partial(call_through_outages, here())
        yield Change.of(step, partial(jobs.perform, here(), step.request, call))


def _halt_after_a_failure(outcome: str) -> None:
    run = here().run
    failed = (node.name for host in run.state.failed_hosts if (node := node_of(host)))
    causes = sorted(name for name in failed if not run.report(name).findings.get("halted"))
    if causes and run.state.is_executing:
        run.report(here().name).findings["halted"] = True
        raise Refusal(f"{outcome}, since the rollout halted at {' and '.join(causes)}")
