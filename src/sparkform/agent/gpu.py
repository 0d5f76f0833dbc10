"""Ask nvidia-smi, which hangs when the driver does."""

from subprocess import CompletedProcess

from sparkform.agent.system import TIMED_OUT, run

_hung: list[CompletedProcess[str]] = []


def ask_gpu(*argv: str) -> CompletedProcess[str]:
    """Once it has timed out, this process gives that result again and waits no more."""
    if _hung:
        return _hung[0]
    if (done := run(*argv, check=False, timeout=30)).returncode == TIMED_OUT:
        _hung.append(done)
    return done


def gpu_hang() -> str:
    """Say how it timed out, if it has in this process."""
    return _hung[0].stdout if _hung else ""
