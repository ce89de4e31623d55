#!/bin/sh
# Installs a wheel of this checkout and runs inside.sh against it, in a guest with systemd as PID 1 and no network.
# The guest borrows this host's /usr. It needs Debian 12 on x86-64, root, `make programs`, and:
#   apt-get install qemu-system-x86 busybox-static cpio python3-venv
# usage: sh tests/guest/boot.sh WORK_DIR      The kernel and the venv are kept there for the next run.
set -eu
repository=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$1/share"
cd "$1"

if [ ! -d kernel ]; then
    apt-get download -qq udev "$(apt-cache depends linux-image-amd64 | awk '/Depends/ {print $2; exit}')"
    dpkg-deb -x udev_*.deb share/udev
    dpkg-deb -x linux-image-*.deb kernel
fi
version=$(ls kernel/lib/modules)
busybox depmod -b kernel "$version"

/usr/bin/python3 -m venv venv
venv/bin/python -m pip install --quiet --constraint "$repository/constraints.txt" "$repository"
sed -i '1s|.*|#!/opt/raild/bin/python|' venv/bin/raild
cp "$repository/tests/guest/inside.sh" share/
: >share/output

modules="virtio_pci 9pnet_virtio 9p veth crc32_generic ib_umad rdma_rxe"
rm -rf initrd
mkdir -p initrd/bin initrd/new "initrd/lib/modules/$version"
cp /bin/busybox initrd/bin
for module in $modules; do
    grep "/$module\.ko:" "kernel/lib/modules/$version/modules.dep" | tr -d : | tr ' ' '\n'
done | sort -u | grep . | cpio --quiet -D "kernel/lib/modules/$version" -pdm "$PWD/initrd/lib/modules/$version"
busybox depmod -b initrd "$version"
cat >initrd/init <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in $modules; do modprobe \$module; done
INIT
cat >>initrd/init <<'INIT'
mount -t tmpfs -o mode=755 root /new
cd /new
units=etc/systemd/system
mkdir -p usr share opt/raild $units $units-generators etc/udev/rules.d proc sys dev run tmp var/tmp root home
for folder in bin sbin lib lib64; do ln -s usr/$folder $folder; done
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 usr usr
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 venv opt/raild
mount -t 9p -o trans=virtio share share
echo 'root:x:0:0::/root:/bin/sh' >etc/passwd
echo 'root:x:0:' >etc/group
echo 0123456789abcdef0123456789abcdef >etc/machine-id
ln -s ../usr/lib/os-release etc/
# Of the host's own boot, only the journal is wanted.
for file in usr/lib/systemd/system-generators/*; do ln -s /dev/null $units-generators/${file##*/}; done
for file in usr/lib/systemd/system/sysinit.target.wants/* usr/lib/systemd/system/sockets.target.wants/* \
    usr/lib/systemd/system/timers.target.wants/*; do
    case $file in *journald*) ;; *) ln -sf /dev/null $units/${file##*/} ;; esac
done
printf '[Unit]\nDefaultDependencies=no\nWants=systemd-journald.service\n' >$units/sysinit.target
cat >$units/inside.service <<UNIT
[Unit]
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
ExecStart=/bin/sh -c "sh /share/inside.sh >/share/output 2>&1"
UNIT
exec switch_root /new /lib/systemd/systemd --unit=inside.service
INIT
chmod +x initrd/init
(cd initrd && find . | cpio --quiet -o -H newc) >initrd.cpio

echo "Booting. Follow it in $PWD/share/output."
timeout 1800 qemu-system-x86_64 -accel tcg -cpu Westmere -m 1536 -nic none -display none -no-reboot -serial file:console.log \
    -kernel "kernel/boot/vmlinuz-$version" -initrd initrd.cpio -append 'console=ttyS0 quiet panic=-1' \
    -virtfs local,path=/usr,mount_tag=usr,security_model=none,readonly=on \
    -virtfs local,path=venv,mount_tag=venv,security_model=none,readonly=on \
    -virtfs local,path=share,mount_tag=share,security_model=none
cat share/output
grep -qx PASSED share/output
