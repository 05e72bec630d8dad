"""Causal attention over a sequence whose keys and values are split between ranks.

Each rank attends to its own keys, and the outputs are merged by their logsumexps. Run it with

    torchrun --standalone --nproc-per-node 2 examples/python/context_parallel.py
"""

import os

import torch
import torch.distributed as dist
from torch import Tensor

import tessel

OPS = tessel.compile("""
# Key j of this rank is key `first + j` of the sequence. A query that sees none of them gets 0 and -inf.
op partial<T = bf16>(Q: T[B, H, M, D], K: T[B, H, N, D], V: T[B, H, N, D], first: i64)
    -> (O: f32[B, H, M, D], L: f32[B, H, M]) {
  s[b,h,i,j] = sum[d] Q[b,h,i,d] * K[b,h,j,d] * rsqrt(D)
  L[b,h,i]   = logsumexp[j if first + j <= i] s[b,h,i,j]
  O[b,h,i,d] = sum[j if first + j <= i] exp(s[b,h,i,j] - L[b,h,i]) * V[b,h,j,d]
}

op merge<T = bf16>(Part: f32[R, B, H, M, D], L: f32[R, B, H, M]) -> (O: T[B, H, M, D]) {
  total[b,h,i] = logsumexp[r] L[r,b,h,i]
  O[b,h,i,d]   = sum[r] exp(L[r,b,h,i] - total[b,h,i]) * Part[r,b,h,i,d]
}
""")


def gather(tensor: Tensor) -> Tensor:
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor)
    return torch.stack(parts)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Every rank has all of `q`, and an equal share of `k` and `v`, in the order of the ranks."""
    part, logsumexp = OPS.partial(q, k, v, first=dist.get_rank() * k.shape[2])
    merged: Tensor = OPS.merge(gather(part), gather(logsumexp), T=q.dtype)
    return merged


def main() -> None:
    gpus, ranks = torch.cuda.device_count(), int(os.environ["WORLD_SIZE"])
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    torch.manual_seed(0)
    shape = (2, 8, 1024 * ranks, 128) if gpus else (1, 2, 24 * ranks, 16)
    q, k, v = torch.randn(3, *shape).to("cuda" if gpus else "cpu", torch.bfloat16)

    out = attention(q, k.chunk(ranks, 2)[dist.get_rank()], v.chunk(ranks, 2)[dist.get_rank()])

    whole = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    torch.testing.assert_close(out.float(), whole, atol=0.01, rtol=0.01)
    print(f"rank {dist.get_rank()} agrees with attention over the whole sequence", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
