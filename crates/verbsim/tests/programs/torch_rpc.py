"""Usage: torch_rpc.py RANK. One of two PyTorch RPC workers that may use only the ibv transport."""

import importlib
import sys

# By name, so that the type checker needs no PyTorch.
torch = importlib.import_module("torch")
rpc = importlib.import_module("torch.distributed.rpc")


def main(rank: int) -> None:
    options = rpc.TensorPipeRpcBackendOptions(_transports=["ibv"], _channels=["basic"])
    rpc.init_rpc(f"worker{rank}", rank=rank, world_size=2, rpc_backend_options=options)
    ours = torch.arange(1 << 20)
    doubled = rpc.rpc_sync(f"worker{1 - rank}", torch.add, args=(ours, ours))
    if not torch.equal(doubled, 2 * ours):
        sys.exit("the tensor came back wrong")
    rpc.shutdown()


if __name__ == "__main__":
    main(int(sys.argv[1]))
