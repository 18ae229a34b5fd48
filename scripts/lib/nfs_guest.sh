# The first process of scripts/nfs_check's virtual machine. It exports a folder over loopback, and runs the tests.
set -e
root=$1
shift
export PATH=$root/.venv/bin:/usr/sbin:/usr/bin:/sbin:/bin
trap 'busybox poweroff -f' EXIT

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for folder in /run /var/lib/nfs /var/tmp; do mount -t tmpfs tmpfs $folder; done
modprobe --dirname "$root/build/nfs_check/kernel" --all virtio_blk crc32c_generic ext4 nfsd nfsv3 nfsv4 cachefiles fuse \
  overlay loop
ip link set lo up
mount /dev/vda /var/tmp
export HOME=/var/tmp TMPDIR=/var/tmp NFS_EXPORT=/var/tmp/export
mkdir $NFS_EXPORT /var/tmp/fscache

touch /var/lib/nfs/{etab,rmtab}
mount -t nfsd nfsd /proc/fs/nfsd
rpcbind
exportfs -i -o rw,async,no_root_squash,no_subtree_check,fsid=0 127.0.0.1:$NFS_EXPORT
rpc.mountd
rpc.nfsd --grace-time 10 --lease-time 10
echo "dir /var/tmp/fscache" >/run/cachefilesd.conf
cachefilesd -f /run/cachefilesd.conf

cd "$root"
# Emulation makes each import slow, and these tests need no plug-in.
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest --noconftest -p no:cacheprovider --color=no \
  tests/storage/test_real_mounts.py "$@"
echo "The tests passed."
