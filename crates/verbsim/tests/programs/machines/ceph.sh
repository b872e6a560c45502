#!/usr/bin/env bash
# A Ceph monitor, an OSD and a client on three nodes. Start it as root on node0, in a scratch directory.
set -euo pipefail
chmod a+x .
cd "$(mktemp -d -p .)"
address() { getent ahostsv4 "$1" | awk '{ print $1; exit }'; }
fsid=$(cat /proc/sys/kernel/random/uuid) osd=$(cat /proc/sys/kernel/random/uuid)
export CEPH_CONF=$PWD/ceph.conf
cat >"$CEPH_CONF" <<END
[global]
fsid = $fsid
mon_host = v2:$(address node0):3300
public_network = $(ip -4 -br addr show vseth0 | awk '{ print $3 }')
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
ms_type = async+rdma
ms_async_rdma_device_name = vsim0
ms_async_rdma_gid_idx = 1
ms_async_rdma_receive_buffers = 1024
ms_async_rdma_receive_queue_len = 256
ms_async_rdma_send_buffers = 128
ms_bind_msgr1 = false
osd_objectstore = memstore
osd_pool_default_size = 1
osd_crush_chooseleaf_type = 0
mon_data_avail_crit = 0
run_dir = $PWD
log_file = $PWD/\$name.log
mon_data = $PWD/mon
osd_data = $PWD/osd
[osd]
public_addr = $(address node1)
END
mkdir mon osd
chown -R ceph:ceph .
daemon=(--setuser ceph --setgroup ceph)
trap 'kill -KILL $(jobs -p)' EXIT

ceph-mon "${daemon[@]}" -i a --mkfs --public-addr "v2:$(address node0):3300"
ceph-mon "${daemon[@]}" -i a -f &
verbsim wait --tcp 3300
ceph osd new "$osd"
verbsim run --node node1 -- ceph-osd "${daemon[@]}" -i 0 --mkfs --osd-uuid "$osd"
verbsim run --node node1 -- ceph-osd "${daemon[@]}" -i 0 -f &
ceph osd pool create data 1

head -c 8M /dev/urandom >object
verbsim ssh node2 'rados -p data put object object && rados -p data get object copy'
cmp object copy
verbsim stat --json
