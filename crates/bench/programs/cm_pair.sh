#!/usr/bin/env bash
# Usage: cm_pair.sh HOST COMMAND...
#
# Runs a perftest server and its client through the connection manager, on whatever device has the
# address HOST. Only the client's output is kept.
set -eu
"${@:2}" -R >/dev/null &
until rdma res show cm_id | grep -q LISTEN; do
    kill -0 $!
    sleep 0.05
done
"${@:2}" -R "$1"
wait $!
