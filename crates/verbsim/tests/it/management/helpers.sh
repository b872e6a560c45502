# shellcheck shell=bash
# What the management tests' scripts share.

# shows PATTERN COMMAND...: COMMAND succeeds, and a line of its output matches PATTERN.
shows() {
    local output
    if output=$("${@:2}" 2>&1) && grep -qE -- "$1" <<<"$output"; then return; fi
    printf 'expected %s from %s:\n%s\n' "$1" "${*:2}" "$output" >&2
    return 1
}

# field NAME COMMAND...: the value that COMMAND prints as `NAME:....VALUE`.
field() { "${@:2}" | sed -n "s/^$1:\.*//p"; }

# lid NAME: the LID of a switch, or of a host's adapter.
lid() { ibnetdiscover --ports | awk -v name="( '$1" 'index($0, name) && !seen++ { print $2 }'; }

# start_opensm NODE OPTION...: starts OpenSM, with its pid in $manager and its log in NODE/log.
start_opensm() {
    mkdir -p "$1"
    # shellcheck disable=SC2016 # The expression is not the shell's.
    OSM_CACHE_DIR=$1 OSM_TMP_DIR=$1 verbsim run --node "$1" -- bash -c 'echo $$ >"$0/pid"; exec "$@"' \
        "$1" opensm --log_file "$1/log" -d2 --timeout 2000 "${@:2}" >/dev/null &
    await test -s "$1/pid"
    # shellcheck disable=SC2034
    manager=$(<"$1/pid")
}

# subnet_up NODE: waits until the OpenSM on NODE has brought the subnet up.
subnet_up() { await grep -q 'SUBNET UP' "$1/log"; }
