#!/usr/bin/env bash
# Brings the subnet up with a cold OpenSM. Prints the microseconds that took, and the peak resident
# KiB of the simulator: $SIMULATOR, or else the parent process. $PRELOAD is for OpenSM alone.
set -euo pipefail

OSM_CACHE_DIR=$(mktemp -d -p .)
export OSM_CACHE_DIR OSM_TMP_DIR=$OSM_CACHE_DIR
start=${EPOCHREALTIME/[.,]/}
LD_PRELOAD=${PRELOAD:-$LD_PRELOAD} PATH=$PATH:/usr/sbin opensm --once --log_file "$OSM_CACHE_DIR/log" >&2
end=${EPOCHREALTIME/[.,]/}
grep -q 'SUBNET UP' "$OSM_CACHE_DIR/log" || { tail "$OSM_CACHE_DIR/log" >&2; exit 1; }
rm -r "$OSM_CACHE_DIR"
echo $((end - start)) "$(awk '/^VmHWM/ { print $2 }' "/proc/${SIMULATOR:-$PPID}/status")"
