"""Run with `pytest`, after installing verbsim's wheel."""

import time

import pytest

from verbsim import Fabric


@pytest.mark.verbsim(link="roce")
def test_rping_survives_loss(rdma_fabric: Fabric) -> None:
    rdma_fabric.add_fault("drop=1%")
    server = rdma_fabric.start(["rping", "-s", "-C", "100", "-V"], node="node0")
    while "LISTEN" not in rdma_fabric.verbsim("res", "show", "cm_id"):
        assert server.poll() is None
        time.sleep(0.02)
    rdma_fabric.run(["rping", "-c", "-a", "node0", "-C", "100", "-V"], node="node1")
    assert rdma_fabric.counters().messages >= 400
