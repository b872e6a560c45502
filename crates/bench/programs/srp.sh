#!/usr/bin/env bash
# Under `verbsim run`, sets up targets and prints the microseconds that one command then takes.
#
#   srp.sh scan ours|ibsrpdm
#   srp.sh read ours|direct MIB
set -euo pipefail

PATH=$PATH:/usr/sbin
targets=()
trap '((${#targets[@]} == 0)) || kill -KILL "${targets[@]}"' EXIT

# serve NODE IMAGE
serve() {
    rm -f "$2.line"
    "$VERBSIM" run --node "$1" -- "$VERBSIM" srp target --disk "$2" >"$2.line" &
    targets+=($!)
    disown
    until [[ -s $2.line ]]; do
        kill -0 $!
        sleep 0.01
    done
}

# timed OUTPUT COMMAND...
timed() {
    local start=${EPOCHREALTIME/[.,]/}
    "${@:2}" >"$1"
    echo $((${EPOCHREALTIME/[.,]/} - start))
}

scan() {
    local host
    for host in $(ibhosts | awk -F'"' '{ split($2, words, " "); print words[1] }' | sort |
        awk 'NR % 10 == 0 && NR <= 1000'); do
        truncate -s 1M "$host.img"
        serve "$host" "$host.img"
        ((${#targets[@]} % 10)) || kill -STOP "${targets[-1]}"
    done
    if [[ $1 == ours ]]; then
        timed found "$VERBSIM" srp discover -c
        (($(wc -l <found) == 90))
    else
        # It may take a silent port's late timeout for the next port's, and so miss that one too.
        timed found ibsrpdm -c
        (($(wc -l <found) >= 80))
    fi
}

read_image() {
    [[ -f read.img ]] || head -c "$2M" /dev/urandom >read.img
    sync read.img
    cat read.img >/dev/null
    if [[ $1 == ours ]]; then
        serve node1 read.img
        "$VERBSIM" srp discover -e >/dev/null
        timed /dev/null "$VERBSIM" srp read
    else
        timed /dev/null dd if=read.img bs=1M status=none
    fi
}

case $1 in
scan) scan "$2" ;;
*) read_image "$2" "$3" ;;
esac
