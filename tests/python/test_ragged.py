"""The expert layer and packed attention of nn.tsl give PyTorch's values and gradients."""

import itertools

import pytest

import tessel

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
F = torch.nn.functional


def load(name, **typical):
    return tessel.compile('import "nn.tsl"', typical=typical)[name]


def check(ours, theirs, inputs):
    wide = [x.double().requires_grad_() for x in inputs]
    leaves = [x.clone().requires_grad_() for x in inputs]
    got, wanted = ours(*leaves), theirs(*wide)
    slope = torch.randn_like(got)
    results = [got, *torch.autograd.grad(got, leaves, slope)]
    for result, exact in zip(
        results, [wanted, *torch.autograd.grad(wanted, wide, slope.double())], strict=True
    ):
        assert (result - exact).norm() <= 0.015 * exact.norm()


def random(device, *shape, scale=1.0):
    return (scale * torch.randn(shape, device=device)).bfloat16()


@pytest.mark.parametrize(
    "typical", [{}, {"M": 2048, "E": 64, "K": 2, "D": 1024, "F": 512}], ids=["few", "many"]
)
def test_experts(device, typical):
    logits = random(device, 2, 21, 5)
    logits[..., 1] -= 100  # so that one expert gets no token
    weight, chosen = load("route")(logits, K=2)
    inputs = [random(device, 2, 21, 40), weight, *(random(device, 5, 24, 40, scale=0.2) for _ in range(2))]
    inputs.append(random(device, 5, 40, 24, scale=0.2))

    def theirs(x, weight, gate, up, down):
        gated = F.silu(torch.einsum("btd,btkfd->btkf", x, gate[chosen]))
        hidden = gated * torch.einsum("btd,btkfd->btkf", x, up[chosen])
        return torch.einsum("btk,btkf,btkdf->btd", weight, hidden, down[chosen])

    op = load("experts", **typical)
    check(lambda x, weight, *matrices: op(x, weight, chosen, *matrices), theirs, inputs)


@pytest.mark.parametrize("causal", [True, False])
def test_packed_attention(device, causal):
    lengths, padding = [3, 0, 135, 1, 20], 5
    start = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)
    inputs = [random(device, sum(lengths) + padding, heads, 32) for heads in (2, 1, 1)]

    def theirs(*rows):
        pieces = zip(*(x.transpose(0, 1).split([*lengths, padding], 1) for x in rows), strict=True)
        outputs = [
            F.scaled_dot_product_attention(*piece, is_causal=causal, enable_gqa=True) for piece in pieces
        ]
        return torch.cat(outputs, 1).transpose(0, 1)

    op = load("packed_attention", N=16384, B=64, H=16, G=8, D=32)
    check(lambda *rows: op(*rows, start, Causal=causal), theirs, inputs)
