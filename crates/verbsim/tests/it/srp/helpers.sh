# shellcheck shell=bash
# What the SRP tests' scripts share.

# serve NODE OPTION...: starts a target, with its pid in $target and its lines in NODE.lines.
serve() {
    rm -f "$1.lines"
    verbsim run --node "$1" -- verbsim srp target "${@:2}" >"$1.lines" &
    target=$!
    until [[ -s $1.lines ]]; do
        kill -0 "$target"
        sleep 0.02
    done
}

# image NAME MIB: makes an image of random bytes.
image() { head -c "$2M" /dev/urandom >"$1"; }

# log_in LINE
log_in() { echo "$1" >/sys/class/infiniband_srp/srp-vsim0-1/add_target; }

# logins: the id extensions that this node is logged in to, in order.
logins() { verbsim srp list | awk 'NR > 1 { sub(/^0+/, "", $6); print $6 }' | sort | xargs; }

# has_logins TEXT: whether `logins` prints this.
has_logins() { [[ $(logins) == "$1" ]]; }

# has_subscriptions N: whether the administrator holds this many.
has_subscriptions() { [[ $(saquery IIR | grep -c 'InformInfoRecord dump') == "$1" ]]; }
