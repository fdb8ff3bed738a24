"""DeepEP's tuning parameters."""

import dataclasses

# DeepEP counts this many ranks as a node, and callers size their arrays by it.
NODE_SIZE = 8


@dataclasses.dataclass
class Config:
    """Only `num_sms` has an effect. The hints are for Buffer's sizes, which it does not need."""

    num_sms: int = 20
    num_max_nvl_chunked_send_tokens: int = 6
    num_max_nvl_chunked_recv_tokens: int = 256
    num_max_rdma_chunked_send_tokens: int = 6
    num_max_rdma_chunked_recv_tokens: int = 256

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return self.num_max_nvl_chunked_recv_tokens * hidden_bytes * min(num_ranks, NODE_SIZE)

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        other_nodes = (num_ranks - 1) // NODE_SIZE
        return self.num_max_rdma_chunked_recv_tokens * hidden_bytes * other_nodes
