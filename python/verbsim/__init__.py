"""Private RDMA fabrics for tests. The work is done by the `verbsim` command."""

from verbsim.counters import Counters, PortCounters
from verbsim.fabric import Fabric, VerbsimError, executable

__all__ = ["Counters", "Fabric", "PortCounters", "VerbsimError", "executable"]
