#!/bin/bash
# Boots one node. It is the first process of namespaces of its own, and reads
# NAME, NUMBER, LABELS, PROVIDER_ID, DIR, GUEST_DEV, GUEST_SYS, LOGS and IMAGES
# from its environment.
set -euo pipefail
if [ $$ != 1 ]; then
	echo "a kubelet changes machine-wide settings unless it is confined: use test/e2e/run" >&2
	exit 1
fi
mount -t proc proc /proc
read -r # until eth0 is plugged in

address=198.18.0.$((100 + NUMBER))
hostname "$NAME"
ip link set lo up
ip addr add "$address/24" dev eth0
ip link set eth0 up
ip route add 198.18.0.0/15 via 198.18.0.1
# As in a real cluster, pods reach other nodes and their pods. The control plane's host forwards nothing.
for other in {1..99}; do
	[ "$other" = "$NUMBER" ] || echo "route add 198.18.$other.0/24 via 198.18.0.$((100 + other))"
done | ip -batch -

# The kubelet sets these for the whole machine, and exits if it cannot. So it
# is shown files that already hold what it wants, and the rest is read-only.
# Without "bind", a remount would apply to the filesystem, and so to the host.
for dir in /proc/sys/{kernel,vm,fs}; do
	mount --bind $dir $dir
	mount -o remount,bind,ro $dir
done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	key=${setting%=*}
	echo "${setting#*=}" >"$DIR/sysctl.${key##*/}"
	mount --bind "$DIR/sysctl.${key##*/}" "/proc/sys/$key"
done
# crun refuses a mix of both cgroup versions.
if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
for dir in $(findmnt -Rrno TARGET /sys); do mount -o remount,bind,ro "$dir"; done

rm -rf "$DIR/run"
mkdir -p "$DIR"/{run,lib/kubelet,cni,bin}
mount --bind "$DIR/run" /run
mount --bind "$LOGS" /var/log
mount --bind "$DIR/lib" /var/lib
mount --make-shared /var/lib # for Bidirectional mounts; shared only within this node

cat >"$DIR/bin/crun" <<'END'
#!/bin/sh
exec /usr/bin/crun --cgroup-manager=disabled "$@"
END
# The kubelet pins a raw block volume with a loop device, which would outlast
# the node. This makes it last only as long as a process that holds it open.
cat >"$DIR/bin/losetup" <<'END'
#!/bin/bash
set -e
PATH=/usr/sbin:/usr/bin
case $1 in
-f)
	device=$(losetup --show "$@")
	exec 3<"$device"
	losetup -d "$device"
	sleep infinity >/dev/null 2>&1 &
	echo $! >"/run/${device##*/}.holder"
	;;
-d)
	holder=$(<"/run/${2##*/}.holder")
	kill "$holder"
	tail --pid="$holder" --sleep-interval=0.05 -f /dev/null
	;;
*) exec losetup "$@" ;;
esac
END
chmod +x "$DIR"/bin/*

cat >"$DIR/cni/10.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
 "ipam": {"type": "host-local", "subnet": "198.18.$NUMBER.0/24", "routes": [{"dst": "198.18.0.0/15"}]}}]}
END
cat >"$DIR/containerd.toml" <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:e2e"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = { bin_dir = "/usr/lib/cni", conf_dir = "$DIR/cni" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  base_runtime_spec = "$DIR/spec.json"
  options = { BinaryName = "$DIR/bin/crun" }
END
cat >"$DIR/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
providerID: $PROVIDER_ID
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {}
imageGCHighThresholdPercent: 100
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: /var/lib/kubelet/flex
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
nodeLeaseDurationSeconds: 12
nodeStatusUpdateFrequency: 2s
nodeStatusReportFrequency: 5m
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 1s}
END
# Tests would wait a minute for each of these. A benchmark that users could compare asks for the defaults.
if [ -z "${PLATTER_DEFAULT_KUBELET_PERIODS:-}" ]; then
	printf '%s\n' 'syncFrequency: 5s' 'volumeStatsAggPeriod: 10s' >>"$DIR/kubelet.yaml"
fi

# Containers see the instance's own devices. The kubelet keeps the real /dev
# and /sys, where it looks for its loop devices.
unshare --mount --propagation unchanged sh -ec '
	mount --bind /sys/devices/virtual/block /sys/devices/virtual/block
	mount -o remount,bind,rw /sys/devices/virtual/block
	for dir in block class/block dev/block; do mount --bind "$GUEST_SYS/$dir" /sys/$dir; done
	mount --rbind "$GUEST_DEV" /dev
	exec containerd --config "$DIR/containerd.toml"' >>/var/log/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do
	kill -0 $!
	sleep 0.1
done
ctr --namespace k8s.io images import "$IMAGES"

PATH=$DIR/bin:$PATH kubelet --config "$DIR/kubelet.yaml" --kubeconfig "$KUBECONFIG" \
	--node-ip "$address" --node-labels "$LABELS" --housekeeping-interval 1m >>/var/log/kubelet.log 2>&1 &
wait
