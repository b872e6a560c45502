# shellcheck shell=bash
# For scripts that have a network namespace to themselves.
ip link set lo up

# machines NAME...: makes a namespace for each name, at 192.0.2.1 and up, all on one bridge.
machines() {
    local name number=0
    mount -t tmpfs tmpfs /run
    ip link add br0 up type bridge
    ip address add 192.0.2.254/24 dev br0
    for name; do
        ip netns add "$name"
        ip link add "to-$name" up master br0 type veth peer name eth0 netns "$name"
        ip -n "$name" address add "192.0.2.$((++number))/24" dev eth0
        ip -n "$name" link set eth0 up
        ip -n "$name" link set lo up
    done
}

# lose NAME PERCENT: drops that share of the RoCEv2 packets that reach a machine.
lose() {
    ip netns exec "$1" nft -f - <<END
table inet loss {
    chain input {
        type filter hook input priority 0
        udp dport 4791 numgen random mod 100 < $2 counter drop
    }
}
END
}

# lost NAME: how many it has dropped.
lost() { ip netns exec "$1" nft list ruleset | sed -n 's/.*counter packets \([0-9]*\).*/\1/p'; }

# count FILE...: prints the name and value of each of this node's counters.
count() {
    local name
    for name; do echo "${name##*/} $(cat "/sys/class/infiniband/vsim0/$name")"; done
}
export -f count on await listens_tcp listens_cm
