"""Tell a secret that is written out by its name or by its look."""

import re

_NAME = re.compile(
    r"((^|[_.-]|api|access|auth|license|master|private|secret)(key|token)"
    r"|secret|password|passwd|passphrase|requirepass|credential|(^|[_.-])(pass|pwd?|pat|salt|auth))"
    r"s?([_.-](base|\d+))?$",
    re.I,
)
# A model's tokens, and keys that open nothing.
_HARMLESS = re.compile(
    r"(per|bos|eos|pad|unk|start|end|stop|first|last)[_-]token$|tokens$"
    r"|(public|cache|sort|primary|partition|routing|input|output|text|prompt)[_-]keys?$"
    r"|(single|multi|first|second|two|forward|backward|proxy)[_-]pass$|[_-]auth$(?<!basic.auth)",
    re.I,
)
LOOK = re.compile(
    r"\b(hf_[A-Za-z0-9]{20,}|(sk|nvapi|glpat|xox[abp]|tskey)-[\w-]{16,}|gh[pousr]_\w{20,}"
    r"|github_pat_\w{20,}|(AKIA|ASIA)[A-Z0-9]{16}\b|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|Bearer [\w.~+/-]{8,}|Basic (?=[A-Za-z]*[0-9+/=])[A-Za-z0-9+/]{12,}=*)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
    r"|(?<=://)[^\s/@:]*:[^\s/@]+(?=@)"
)
_FIELD = re.compile(r"""(?<![\w.-])([\w.-]+)["']?\s*[:=]\s*["']?([^\s"'&;,}]+)""")
# A switch, a filler for a client that demands some key, a file, a placeholder, or a public key.
_NO_SECRET = re.compile(
    r"|true|false|yes|no|on|off|[01]|none|~?(/[\w.-]+)+|[\w./-]+\.(pem|key|json|txt)|\{\w+\}|\$.*"
    r"|(ssh-(rsa|ed25519)|ecdsa-sha2-\w+) .*",
    re.I,
)


def names_secret(name: str) -> bool:
    return bool(_NAME.search(name)) and not _HARMLESS.search(name)


def is_secret(name: str, value: str) -> bool:
    """Whether a variable or a flag of this name gives one away with this value."""
    is_named = names_secret(name) and not _NO_SECRET.fullmatch(value)
    return is_named or holds_secret(value)


def holds_secret(text: str) -> bool:
    """By its look, or by the name that it has in JSON or before an `=`."""
    fields = (value for name, value in _FIELD.findall(text) if names_secret(name))
    looks = (found[0] for found in LOOK.finditer(text) if ":$" not in found[0])
    return any(looks) or not all(map(_NO_SECRET.fullmatch, fields))
