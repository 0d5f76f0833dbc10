import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_a_wheel_built_through_the_sdist_holds_every_module(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", f"--outdir={tmp_path}", ROOT]
    subprocess.run(build, check=True, capture_output=True)
    packed = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    modules = {str(path.relative_to(ROOT / "src")) for path in (ROOT / "src").rglob("*.py")}
    roles = {f"sparkform/roles/{path.name}" for path in (ROOT / "roles").glob("*.py")}
    assert "sparkform/roles/converge.py" in roles
    assert modules | roles <= packed


def test_windows_is_refused_in_one_line():
    code = "import sys; sys.modules['fcntl'] = None; import sparkform.roles"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "macOS or WSL" in done.stderr


def test_the_repository_ships_no_fleet_id():
    """Every clone would share it, and so could change the others' hosts."""
    listed = subprocess.run(["git", "ls-files"], cwd=ROOT, capture_output=True, text=True).stdout
    assert "README.md" in listed.split() and "fleet.id" not in listed
