"""All that can be seen of a lab host's state, as lines that can be compared."""

# What any boot, login or apt run rewrites, and the bulk of what `dpkg` and `docker` report on.
_VOLATILE = (
    "/proc /sys /dev /run /mnt /var/log /var/cache /var/backups /var/lib/apt /var/lib/dpkg "
    "/var/lib/systemd /var/lib/NetworkManager /var/lib/docker /var/lib/containerd /opt/containerd "
    "/etc/docker /var/lib/sudo /*tmp/systemd-private-* /etc/*- /etc/.pwd.lock /etc/machine-id "
    "/usr/share /usr/include /usr/lib/gcc /usr/lib/*-linux-gnu /usr/lib/python3*"
)
_SKIP = " -o ".join(f"-path '{path}'" for path in _VOLATILE.split())
_FILES = f"""
find / -ignore_readdir_race \\( {_SKIP} \\) -prune -o -printf 'path %p: %y %m %u:%g %l\\n'
find /run/sparkform /run/systemd/system.control /run/NetworkManager/system-connections \
    -maxdepth 1 -path '/run/sparkform/*' -o -name '*sparkform*' -printf 'path %p: %y\\n' \
    -o -name 'netplan-*' -printf 'path %p: %y\\n'
"""
# The order of a record's keys follows that of jobs. Fleets' ids differ too, as do the dates of
# files, of runs and of accounts.
_DIGESTS = """
import contextlib, hashlib, json, re, sys
passing = "written", "owner", "origin", "applied"
lasting = lambda found: {k: v for k, v in found.items() if k not in passing}
for path in sys.argv[1:]:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        content = file.read()
        if path == "/etc/shadow":
            content = re.sub(rb"(?m)^([^:]*:[^:]*:)[0-9]+", lambda match: match[1], content)
        with contextlib.suppress(ValueError):
            if path.endswith(".json"):
                parsed = json.loads(content, object_hook=lasting)
                content = json.dumps(parsed, sort_keys=True).encode()
        print(f"content {path}: {hashlib.sha256(content).hexdigest()}")
"""
_CONTENTS = f"""
find /etc /opt /srv /var/lib/sparkform -ignore_readdir_race \\( {_SKIP} \\) -prune \
    -o -type f -exec python3 -IS -c '{_DIGESTS}' {{}} +
"""
_RUNNING = r"""
for unit in $(systemctl list-units --all --plain --no-legend 'sparkform*' | cut -d' ' -f1); do
    case $unit in sparkform.watch.service) continue ;; esac
    echo "unit $unit:" $(systemctl show -p ActiveState,UnitFileState,FragmentPath "$unit" | sort)
    main=$(systemctl show --value -p MainPID "$unit")
    [ "${main:-0}" = 0 ] || echo "process $unit: $(tr '\0' ' ' </proc/$main/cmdline)"
done
systemctl is-active --quiet earlyoom && echo "guard earlyoom: $(ps -o args= -C earlyoom)"
ss -Hltnp | awk '!/containerd/ {print "listener " $4}'
ip -4 -o address show scope global | awk '$2 != "docker0" {print "address " $2 ": " $4}'
ip -o link | awk '$2 ~ /^en/ {sub(/@.*/, "", $2); print "mtu " $2 ": " $5}'
dpkg-query -Wf 'package ${Package}: ${db:Status-Status}\n'
if systemctl is-active --quiet docker.service; then
    docker image ls --all --format 'image {{.Repository}}:{{.Tag}}: {{.ID}}'
    docker ps --all --format 'container {{.Names}}: {{.State}}'
    docker volume ls --format 'volume {{.Name}}'
fi
"""


def snapshot(host):
    return _lines(host, _FILES + _CONTENTS + _RUNNING)


def contents(host):
    """The digest of each file in the folders that sparkform writes to."""
    return _lines(host, _CONTENTS)


def differences(expected, found):
    return [f"- {line}" for line in sorted(expected - found)] + [
        f"+ {line}" for line in sorted(found - expected)
    ]


def _lines(host, script):
    lines = set(host.run(script, check=False).stdout.splitlines())
    assert any(line.startswith("content /etc/passwd: ") for line in lines)
    return lines
