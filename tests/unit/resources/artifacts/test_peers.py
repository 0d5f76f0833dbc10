import io
import tarfile

import pytest

from sparkform.agent.manifests import Manifest, listed, write_manifest
from sparkform.resources.artifacts.host import peers


@pytest.mark.parametrize("is_listed", [True, False], ids=["format 2", "format 1"])
def test_a_copy_of_a_build_leaves_the_owners_files_behind(tmp_path, is_listed):
    (tmp_path / "bin").mkdir()
    for name in ("bin/llama-server", "bin/mine.sh", "mine.gguf"):
        (tmp_path / name).write_text("text")
    files = {"bin/llama-server": listed(tmp_path / "bin/llama-server")} if is_listed else {}
    details = {"flags": {}, "rpc_server": None, "version": "", "sizes": {"llama-server": 4}}
    write_manifest(tmp_path, Manifest("build", files=files), **details)
    peers._pack(tmp_path, packed := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(packed.getvalue())) as archive:
        assert archive.getnames() == ["bin/llama-server"]
