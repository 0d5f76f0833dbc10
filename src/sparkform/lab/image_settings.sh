# Runs inside the image, once its packages are installed. Argument: the password of `owner`.
set -eu
umask 022

write() {
    mkdir -p "$(dirname "$1")"
    cat > "$1"
}

for user in nvidia owner; do
    useradd --create-home --shell /bin/bash "$user"
    chmod 0750 "/home/$user"
done
usermod --append --groups sudo owner
# The default hash is slow by design, and each sudo checks it.
echo "owner:$1" | chpasswd --crypt-method SHA512
echo 'nvidia ALL=(ALL:ALL) NOPASSWD: ALL' | write /etc/sudoers.d/nvidia
chmod 0440 /etc/sudoers.d/nvidia

# As on DGX OS, any user may ping.
chmod u+s /usr/bin/ping

# Each host is given keys of its own. The default key exchange costs a tenth of a second a login.
rm /etc/ssh/ssh_host_*
write /etc/ssh/sshd_config.d/lab.conf <<END
HostKey /etc/ssh/ssh_host_ed25519_key
AuthorizedKeysFile .ssh/authorized_keys /etc/ssh/lab_authorized_keys
KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org
PasswordAuthentication no
END
# So that an answer from sshd means that a login will work.
write /etc/systemd/system/ssh.service.d/lab.conf <<END
[Unit]
After=systemd-user-sessions.service systemd-logind.service NetworkManager.service
END

write /etc/netplan/00-installer-config.yaml <<END
network:
  version: 2
  renderer: NetworkManager
END
chmod 0600 /etc/netplan/00-installer-config.yaml
write /etc/NetworkManager/conf.d/lab.conf <<END
[main]
dns=none
hostname-mode=none
no-auto-default=*

[device-management]
match-device=interface-name:enP7s7
managed=0

[device-connectx]
match-device=interface-name:enp1s0f*,interface-name:enP2p1s0f*
managed=1
END
: > /etc/resolv.conf

# Paths are hashed relative to the build folder, so builds in different folders share results.
write /etc/ccache.conf <<END
cache_dir = /var/cache/ccache
base_dir = /
hash_dir = false
umask = 000
sloppiness = include_file_ctime,include_file_mtime,locale,pch_defines,time_macros
END
mkdir /var/cache/ccache

# Otherwise an idle containerd 1.6 wakes every few milliseconds to consider collecting garbage.
cat >>/etc/containerd/config.toml <<END
[plugins."io.containerd.gc.v1.scheduler"]
pause_threshold = 0.0
END

# Docker starts on first use, through its socket. The rest would slow a boot or disturb a test.
systemctl disable docker.service containerd.service
systemctl mask NetworkManager-wait-online.service NetworkManager-dispatcher.service \
    console-getty.service e2scrub_reap.service \
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer fstrim.timer
