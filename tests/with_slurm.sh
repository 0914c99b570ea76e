#!/usr/bin/env bash
# Runs a command beside a real one-node Slurm from Debian. Needs root.
#
# Slurm is installed into overlays of /usr, /etc and /var that only this script sees, and runs in process and network
# namespaces of its own. So it cannot touch a real Slurm, and nothing of it is left, however the script ends.
set -euo pipefail

install_slurm() {
  for directory in usr etc var; do
    mkdir -p "$OVERLAY_DIRECTORY/$directory" "$OVERLAY_DIRECTORY/$directory.work"
    mount -t overlay overlay -o "lowerdir=/$directory,upperdir=$OVERLAY_DIRECTORY/$directory,workdir=$OVERLAY_DIRECTORY/$directory.work" "/$directory"
  done
  printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d # packages must not start their daemons
  chmod +x /usr/sbin/policy-rc.d
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    slurmctld slurmd slurm-client munge iproute2 >/dev/null
}

start_slurm() {
  hostname node
  printf '127.0.0.1 localhost node\n' >/etc/hosts
  ip link set lo up
  ip address add 127.0.0.2/8 dev lo # name lookup fails while 127.0.0.1 is the only address
  mount -t tmpfs tmpfs /run
  install -d -o munge -g munge /run/munge
  mkdir -p /var/spool/slurm/{state,node}
  echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
  cat >/etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=node(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
ReturnToService=2
MinJobAge=1000
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmdParameters=config_overrides
StateSaveLocation=/var/spool/slurm/state
SlurmdSpoolDir=/var/spool/slurm/node
NodeName=node NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000
PartitionName=main Nodes=node Default=YES MaxTime=INFINITE State=UP
CONF
  runuser -u munge -- munged
  slurmctld
  slurmd
  for _ in $(seq 60); do
    [ "$(sinfo --noheader --format=%t 2>/dev/null)" = idle ] && return
    sleep 0.5
  done
  echo "Slurm did not start" >&2
  return 1
}

case "${SLURM_TEST_STAGE:-outside}" in
outside)
  OVERLAY_DIRECTORY=$(mktemp -d)
  trap 'rm -rf "$OVERLAY_DIRECTORY"' EXIT
  OVERLAY_DIRECTORY=$OVERLAY_DIRECTORY SLURM_TEST_STAGE=install unshare --mount bash "$0" "$@"
  ;;
install)
  install_slurm
  # Snakemake waits for its jobs after SIGTERM, so a hang needs SIGKILL.
  SLURM_TEST_STAGE=run timeout -s KILL 900 unshare --net --uts --pid --fork --mount-proc --kill-child bash "$0" "$@"
  ;;
run)
  start_slurm
  "$@"
  ;;
esac
