#!/usr/bin/env bash
# ibsim.sh TOPOLOGY COMMAND...: runs COMMAND against a private ibsim, whose pid is in $SIMULATOR.
set -euo pipefail

nodes=$(grep -cE '^(Ca|Switch)' "$1")
switches=$(grep -c '^Switch' "$1")
ports=$(awk '/^(Ca|Switch)/ { sum += $2 + 1 } END { print sum }' "$1")
export IBSIM_SOCKNAME=verbsim-bench-$$
ibsim -s -n -N $((nodes + 1)) -S $((switches + 1)) -P $((ports + 1)) -L 49152 "$1" >ibsim.log 2>&1 &
export SIMULATOR=$!
trap 'kill "$SIMULATOR"' EXIT

until grep -qaF "@$IBSIM_SOCKNAME:ctl" /proc/net/unix; do
    kill -0 "$SIMULATOR" || { tail ibsim.log >&2; exit 1; }
    sleep 0.01
done
PRELOAD=/usr/lib/$(uname -m)-linux-gnu/umad2sim/libumad2sim.so "${@:2}"
