"""Give the agent's zip its bytecode, without which each start compiles every module twice."""

import io
import marshal
import zipfile
from hashlib import sha256
from importlib.util import MAGIC_NUMBER

# As PEP 552 marks bytecode that needs no check against its source.
_HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


def with_bytecode(agent: bytes) -> bytes:
    """Another version of Python passes over it, and reads the source."""
    packed = io.BytesIO(agent)
    with zipfile.ZipFile(packed, "a") as archive:
        for name in archive.namelist():
            code = compile(archive.read(name), name, "exec", dont_inherit=True)
            archive.writestr(zipfile.ZipInfo(f"{name}c"), _HEADER + marshal.dumps(code))
    return packed.getvalue()


def source_digest(agent: bytes) -> str:
    """The same with bytecode and without. It is empty for a zip that is damaged or missing."""
    digest = sha256()
    try:
        with zipfile.ZipFile(io.BytesIO(agent)) as archive:
            for name in archive.namelist():
                # Reading checks each file's CRC.
                content = archive.read(name)
                if not name.endswith(".pyc"):
                    digest.update(name.encode() + content)
    # Damage can raise nearly anything here, and an install must be able to mend it.
    except Exception:
        return ""
    return digest.hexdigest()
