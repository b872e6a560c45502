"""Checks that `verbsim res` and iproute2's `rdma res` list the same objects, for every filter."""

import json
import subprocess
import sys
from typing import Any

Row = dict[str, Any]

NUMBER_FILTERS = ["lqpn", "rqpn", "pid", "sq-psn", "rq-psn"]
WORD_FILTERS = ["type", "state", "path-mig-state"]
# We leave out the first two. iproute2 6.1 names the third by a numbering that Linux has changed.
IGNORED = {"adaptive-moderation", "local_dma_lkey", "poll-ctx"}

differences: list[str] = []


def listing(program: str, words: list[str]) -> list[Row]:
    command = ["rdma", "-j", "res"] if program == "rdma" else ["verbsim", "res", "--json"]
    rows: list[Row] = json.loads(subprocess.check_output(command + words))
    for row in rows:
        if "comm" in row:
            row.setdefault("pid", 0)
        for name in IGNORED | ({"pdn"} if "qp" in words else set()):
            row.pop(name, None)
    return sorted(rows, key=lambda row: json.dumps(row, sort_keys=True))


def compare(*words: str) -> list[Row]:
    ours, theirs = listing("verbsim", list(words)), listing("rdma", list(words))
    if "path-mig-state" in words:
        # This one filter of `rdma` also passes the queue pairs that lack the field.
        theirs = [row for row in theirs if "path-mig-state" in row]
    if ours != theirs:
        lone = [row for row in ours + theirs if row not in ours or row not in theirs]
        differences.append(f"res {' '.join(words)}: {len(ours)} and {len(theirs)} rows, {lone[:9]}")
    return ours


def main() -> None:
    device = compare()[0]["ifname"]
    for kind in ["cq", "mr", "pd", "ctx", "srq", "cm_id"]:
        print(kind, len(compare("show", kind)))
    qps = compare("show", "qp")
    print("qp", len(qps))
    for link in [device, f"{device}/1", f"{device}/-"]:
        compare("show", "qp", "link", link)
    for name in NUMBER_FILTERS + WORD_FILTERS:
        # `rdma` gives the kernel no pid, so its filter cannot select pid 0.
        values = sorted({qp[name] for qp in qps if name in qp} - ({0} if name == "pid" else set()))
        choices = [str(values[0]), str(values[-1]), f"{values[0]},{values[-1]}".lower()]
        if name in NUMBER_FILTERS:
            choices.append(f"{values[len(values) // 2]}-{values[-1] + 1}")
        for choice in choices:
            if not compare("show", "qp", name, choice):
                sys.exit(f"{name} {choice} selects nothing")
    print("both filters", len(compare("show", "qp", "type", "RC,UC", "state", "RTS")))
    if differences:
        sys.exit("\n".join(differences))


if __name__ == "__main__":
    main()
