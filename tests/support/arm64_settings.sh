# Runs inside the arm64 image, after the lab's own settings.
set -eu

# udev gives the interfaces a Spark's names, by the last byte of their addresses.
number=0
for name in enP7s7 enp1s0f0np0 enP2p1s0f0np0; do
    echo "SUBSYSTEM==\"net\", ATTR{address}==\"02:4c:41:42:*:0$number\", NAME=\"$name\""
    number=$((number + 1))
done >/etc/udev/rules.d/70-lab.rules
printf '[main]\ndns=none\nhostname-mode=none\nno-auto-default=*\n' \
    >/etc/NetworkManager/conf.d/lab.conf

# Soft RoCE takes the place of the ConnectX-7's own.
cat >/etc/systemd/system/soft-roce.service <<END
[Unit]
Requires=sys-subsystem-net-devices-enp1s0f0np0.device
After=sys-subsystem-net-devices-enp1s0f0np0.device
Before=NetworkManager.service

[Service]
Type=oneshot
ExecStart=modprobe rdma_rxe
ExecStart=rdma link add rxe0 type rxe netdev enp1s0f0np0

[Install]
WantedBy=multi-user.target
END
systemctl enable soft-roce.service

echo 'LABEL=root / ext4 defaults 0 0' >/etc/fstab
mkdir -p /boot/grub /etc/default/grub.d
# Under emulation, mitigations are very slow, and udev can take minutes to name an interface.
arguments='root=LABEL=root console=ttyAMA0 mitigations=off systemd.default_device_timeout_sec=600'
cat >/etc/default/grub.d/lab.cfg <<END
GRUB_TIMEOUT=0
GRUB_TERMINAL=console
GRUB_CMDLINE_LINUX="$arguments"
END
cp -r /usr/lib/grub/arm64-efi /boot/grub/
printf 'search --label root --set root\nset prefix=($root)/boot/grub\n' >/tmp/early.cfg
grub-mkimage -O arm64-efi -c /tmp/early.cfg -p /boot/grub -o /boot/BOOTAA64.EFI \
    ext2 search search_label normal linux
# update-grub needs the real disk, so this serves until it first runs.
printf 'linux /vmlinuz %s quiet\ninitrd /initrd.img\nboot\n' "$arguments" >/boot/grub/grub.cfg
