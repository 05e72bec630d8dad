"""Trains a small transformer twice from one seed: with Tessel's attention and norms, and with PyTorch's own."""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import tessel

EXAMPLES = Path(__file__).resolve().parents[1]
Kernel = Callable[[Tensor, Tensor, Tensor], Tensor]
TESSEL: tuple[Kernel, Kernel] = (
    tessel.load(EXAMPLES / "attention.tsl").causal,
    tessel.load(EXAMPLES / "norms.tsl").layernorm,
)
PYTORCH: tuple[Kernel, Kernel] = (
    lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
    lambda x, gain, bias: F.layer_norm(x, gain.shape, gain, bias),
)
HEADS, LAYERS = 2, 2


class Transformer(nn.Module):
    """Predicts the next byte. Activations are [token, feature]."""

    def __init__(self, kernels: tuple[Kernel, Kernel], width: int, length: int) -> None:
        super().__init__()
        self.attention, self.layernorm = kernels
        self.embedding, self.position = nn.Embedding(256, width), nn.Parameter(torch.zeros(length, width))
        self.gains = nn.Parameter(torch.ones(2 * LAYERS + 1, width))
        self.biases = nn.Parameter(torch.zeros(2 * LAYERS + 1, width))
        self.project = nn.ModuleList(nn.Linear(width, 3 * width) for _ in range(LAYERS))
        self.mix = nn.ModuleList(nn.Linear(width, width) for _ in range(LAYERS))
        self.feed_forward = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
            for _ in range(LAYERS)
        )
        self.head = nn.Linear(width, 256)

    def norm(self, x: Tensor, number: int) -> Tensor:
        return self.layernorm(x, self.gains[number], self.biases[number])

    def forward(self, tokens: Tensor) -> Tensor:
        x = (self.embedding(tokens) + self.position).flatten(0, 1)
        for layer in range(LAYERS):
            projected = self.project[layer](self.norm(x, 2 * layer))
            q, k, v = projected.view(*tokens.shape, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
            x = x + self.mix[layer](self.attention(q, k, v).transpose(1, 2).reshape(x.shape))
            x = x + self.feed_forward[layer](self.norm(x, 2 * layer + 1))
        logits: Tensor = self.head(self.norm(x, 2 * LAYERS))
        return logits


def train(kernels: tuple[Kernel, Kernel], device: str, steps: int) -> list[float]:
    """Returns each step's loss. The text to learn is the example operators."""
    batch, length, width = (16, 256, 128) if device == "cuda" else (2, 8, 16)
    source = b"".join(path.read_bytes() for path in sorted(EXAMPLES.glob("*.tsl")))
    windows = torch.tensor(list(source), device=device).unfold(0, length + 1, 1)
    torch.manual_seed(0)
    model = Transformer(kernels, width, length).to(device)
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-3), []
    for _ in range(steps):
        tokens = windows[torch.randint(len(windows), (batch,))]
        with torch.autocast(device, torch.bfloat16):
            loss = F.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:].flatten())
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps, device = parser.parse_args().steps, "cuda" if torch.cuda.is_available() else "cpu"
    ours, theirs = train(TESSEL, device, steps), train(PYTORCH, device, steps)
    print("step  Tessel  PyTorch")
    for step in sorted({*range(0, steps, max(steps // 10, 1)), steps - 1}):
        print(f"{step:4}  {ours[step]:6.3f}  {theirs[step]:7.3f}")
    print(f"The largest difference is {max(abs(a - b) for a, b in zip(ours, theirs, strict=True)):.4f}.")


if __name__ == "__main__":
    main()
