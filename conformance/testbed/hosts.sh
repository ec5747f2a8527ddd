# Sourced by the clusters' scripts, with C set to the bed's folder. Then "$C/on HOST COMMAND..."
# runs as root on a host, and "$C/on HOST $C/alice COMMAND..." as an ordinary user.
# apt: iproute2 util-linux procps
# Each host has its own network, PID, UTS and mount namespace: a private /tmp ($C/tmp/HOST from
# outside), /run and cgroup subtree. The user alice exists only there; her home, $C/home, is shared.
# The hosts' network has no route out.
# Of the machine's /tmp a host sees only $C and the folders in SHARE (separated by spaces).
# DOCKER=1 gives each node its own engine, on the default socket (apt: docker.io busybox-static).
# DEBIAN13=1 gives the hosts the programs of debian13-up.sh.
HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
TAG=bed-$(echo "$C" | cksum | cut -d' ' -f1)

hosts_prepare() { # NODES
  rm -rf "$C/tmp" "$C/go" "$C"/*.out; mkdir -p "$C/etc" "$C/home"; chown 4242:4242 "$C/home"
  { cat /etc/passwd; echo "alice:x:4242:4242::$C/home:/bin/bash"; } >"$C/etc/passwd"
  { sed '/^docker:/s/[^:]*$/alice/' /etc/group; echo alice:x:4242:; } >"$C/etc/group"
  { echo 127.0.0.1 localhost; echo 10.77.0.254 head; seq "$1" | sed 's/.*/10.77.0.& n&/'; } >"$C/etc/hosts"
  cat >"$C/boot" <<X
set -e; hostname \$1; ip link set lo up
${DEBIAN13:+$HERE/debian13-enter.sh ${C%/*}}
mount -t overlay -o lowerdir=$C/etc:/etc etc /etc # a bind mount would be lost when apt replaces the file
mount -t tmpfs -o mode=755 run /run; mkdir /run/cg /run/tmp; mount -t tmpfs -o mode=755 cg /run/cg
for h in \$(awk '\$3 ~ /^cgroup/ && \$2 ~ "^/sys/fs/cgroup/" {print \$2}' /proc/mounts); do
  mkdir -p \$h/$TAG/\$1 /run/cg/\${h##*/}; mount --bind \$h/$TAG/\$1 /run/cg/\${h##*/}
  for f in cpuset.cpus cpuset.mems; do [ ! -f \$h/\$f ] || tee >/dev/null \$h/$TAG/\$f \$h/$TAG/\$1/\$f <\$h/\$f; done
done
umount -l /sys/fs/cgroup; mount --move /run/cg /sys/fs/cgroup
mkdir -p $C/tmp; mkdir -m 1777 $C/tmp/\$1; mount --bind $C/tmp/\$1 /run/tmp
for d in ${SHARE:-} $C; do case \$d in /tmp/*) mkdir -p /run\$d; mount --bind \$d /run\$d; esac; done
mount --move /run/tmp /tmp
until [ -e $C/go ]; do sleep 0.05; done
bash -c "\$2" & set +e; sleep infinity & wait
X
  cat >"$C/on" <<X
#!/bin/sh
# on HOST COMMAND...: as root.
. $C/env; p=\$(cat $C/\$1.pid); shift; exec nsenter -t "\$p" -n -u -m -p --wdns=$C/home "\$@"
X
  cat >"$C/alice" <<X
#!/bin/sh
HOME=$C/home USER=alice LOGNAME=alice exec setpriv --reuid 4242 --regid 4242 --init-groups "\$@"
X
  chmod +x "$C/on" "$C/alice"
  ENGINE=: # what a node runs first. An engine's images outlast a restart of the bed; its containers do not.
  if [ "${DOCKER:-}" ]; then
    "$HERE/rootfs.sh" "$C/rootfs"; cp "$HERE/docker-up.sh" "$HERE/rootfs.sh" "$C/"
    ENGINE="d=$C/engine/\$HOSTNAME; mkdir -p \$d; ln -f $C/rootfs/*.tar \$d; rm -rf \$d/docker/{pid,x,data/containers}
      $C/docker-up.sh \$d && ln -s \$d/docker/sock /run/docker.sock"
  fi
}

# A shell is PID 1 of each host and reaps orphans; ending it ends that host alone.
host() { # NAME COMMAND; the head first. The commands start at `touch $C/go`.
  (cd /; . "$C/env"; exec env -u TMPDIR -u DOCKER_HOST BED_MARK="$C" setsid unshare -n -u -p -f --mount-proc \
    bash "$C/boot" "$1" "$2" </dev/null >"$C/$1.out" 2>&1) &
  local p=$! k=; until k=$(pgrep -P $p); do kill -0 $p; sleep 0.02; done; echo "$k" >"$C/$1.pid"
  if [ "$1" = head ]; then
    net head link add br0 type bridge; net head addr add 10.77.0.254/24 dev br0; net head link set br0 up
  else
    net head link add "v$1" type veth peer name eth0 netns "$k"; net head link set "v$1" master br0 up
    net "$1" addr add "10.77.0.${1#n}/24" dev eth0; net "$1" link set eth0 up
  fi
}
net() { nsenter -t "$(cat "$C/$1.pid")" -n ip "${@:2}"; }

hosts_down() {
  local f p h
  for f in "$C"/n[0-9]*.pid "$C/head.pid"; do
    [ -f "$f" ] || continue; p=$(cat "$f")
    if grep -qzxF "BED_MARK=$C" "/proc/$p/environ" 2>/dev/null; then
      kill -KILL "$p"; for _ in $(seq 600); do [ -d "/proc/$p" ] || break; sleep 0.05; done
    fi
    rm -f "$f"
  done
  if [ -f "$C/cgroups" ]; then
    while read -r _ h; do remove_cgroup "$h"; done <"$C/cgroups"; rm "$C/cgroups"
  fi
  for h in /sys/fs/cgroup/*/"$TAG"; do remove_cgroup "$h"; done
}

# A cgroup stays busy for a moment after its last process has gone.
remove_cgroup() {
  for _ in $(seq 50); do [ -d "$1" ] || return 0; find "$1" -depth -type d -delete 2>/dev/null || sleep 0.1; done
  echo "cannot remove $1" >&2; return 1
}
