"""PyTorch's FSDP2 runs on CPUs, but accelerate picks it only for GPUs. This lifts that."""

import os

if "LOCAL_RANK" in os.environ:
    from accelerate import DistributedType, FullyShardedDataParallelPlugin
    from accelerate.state import AcceleratorState, PartialState

    set_up = AcceleratorState.__init__

    def with_fsdp(self, *args, fsdp_plugin=None, **options):
        set_up(self, *args, fsdp_plugin=fsdp_plugin, **options)
        if isinstance(fsdp_plugin, FullyShardedDataParallelPlugin):
            self.distributed_type, self.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
            PartialState._shared_state["distributed_type"] = self.distributed_type

    AcceleratorState.__init__ = with_fsdp
