import errno
import time

from sparkform.agent import gpu, system
from sparkform.agent.system import TIMED_OUT, process_stat, read_json, run, write_note


def test_a_command_that_ignores_signals_is_left_behind_with_its_children(tmp_path):
    script = f"trap '' TERM; sleep 600 & echo $! >{tmp_path}/pid; wait"
    done = run("sh", "-c", script, check=False, timeout=0.5)
    assert (done.returncode, done.stdout) == (TIMED_OUT, "sh timed out after 0 s")
    while process_stat(int((tmp_path / "pid").read_text())):
        time.sleep(0.01)


def test_a_hung_nvidia_smi_is_asked_once(monkeypatch):
    asked, hung = [], system.subprocess.CompletedProcess([], TIMED_OUT, "timed out")
    monkeypatch.setattr(gpu, "_hung", [])
    monkeypatch.setattr(gpu, "run", lambda *argv, **options: asked.append(argv) or hung)
    assert [gpu.ask_gpu("nvidia-smi", flag) for flag in ("-L", "-q")] == [hung, hung]
    assert len(asked) == 1


def test_a_note_needs_no_more_room_than_the_last(tmp_path, monkeypatch):
    def full(path, value):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_note(note := tmp_path / "note", {"stage": "turn"})
    monkeypatch.setattr(system, "write_json", full)
    write_note(note, {"stage": "ready"})
    write_note(tmp_path / "no folder/note", {})
    assert read_json(note) == {"stage": "ready"}
