#!/usr/bin/env bash
# Usage: pair.sh PORT SERVER CLIENT
#
# Starts the SERVER command, and the CLIENT command once the TCP port has a listener.
# Only the client's output is kept.
set -eu
eval "exec $2" >/dev/null &
server=$!
trap 'kill "$server" 2>/dev/null || true' EXIT
until grep -qsE "^ *[0-9]+: [0-9A-F]+:$(printf %04X "$1") [0-9A-F:]+ 0A" /proc/net/tcp{,6}; do
    kill -0 "$server"
    sleep 0.01
done
eval "$3"
wait "$server"
