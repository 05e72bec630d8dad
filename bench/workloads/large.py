"""Writes the sources of whole models and other long programs. Each has an op `model`, and its gradient, `back`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

LAYER = """import "nn.tsl"
op layer(X: bf16[M, 4096], {weights}) -> (Y: bf16[M, 4096]) {{
  n = rmsnorm(X, G1)
  q[h,i,d]: bf16 = sum[c] n[i,c] * Wq[h,d,c]
  k[h,i,d]: bf16 = sum[c] n[i,c] * Wk[h,d,c]
  v[h,i,d]: bf16 = sum[c] n[i,c] * Wv[h,d,c]
  s[h,i,j] = sum[d] q[h,i,d] * k[h,j,d] * rsqrt(128)
  l[h,i] = logsumexp[j if j <= i] s[h,i,j]
  o[h,i,d]: bf16 = sum[j if j <= i] exp(s[h,i,j] - l[h,i]) * v[h,j,d]
  x[i,c]: bf16 = X[i,c] + sum[h,d] o[h,i,d] * Wo[c,h,d]
  n2 = rmsnorm(x, G2)
  u = swiglu(n2, Wg, Wu)
  Y = linear_residual(u, Wd, x)
}}
"""
LAYER_WEIGHTS = {
    "G1": "4096",
    "Wq": "32, 128, 4096",
    "Wk": "32, 128, 4096",
    "Wv": "32, 128, 4096",
    "Wo": "4096, 32, 128",
    "G2": "4096",
    "Wg": "11008, 4096",
    "Wu": "11008, 4096",
    "Wd": "4096, 11008",
}
RESNET_CHANNELS = (64, 64, 128, 128, 256, 256, 512, 512)


@dataclass(frozen=True)
class Program:
    source: str
    typical: str = ""  # as "M=4096 C=1024"
    op: str = "model"

    def gradient(self) -> "Program":
        return replace(self, op="back")

    def tslc_flags(self) -> list[str]:
        return ["--op", self.op, "--arch", "sm_90a", *(f"--typical={size}" for size in self.typical.split())]


def _source(inputs: dict[str, str], output: str, result: str, statements: Sequence[str]) -> str:
    parameters = ", ".join(f"{name}: {shape}" for name, shape in inputs.items())
    body = "".join(f"  {statement}\n" for statement in statements)
    gradient = f"op back = grad model({', '.join(inputs)}) -> ({output})\n"
    return f"op model({parameters}) -> ({output}: {result}) {{\n{body}}}\n{gradient}"


def chain(length: int) -> Program:
    """Equal products, each with a ReLU."""
    inputs = {"x0": "bf16[M, C]"} | {f"W{i}": "bf16[C, C]" for i in range(length)}
    statements = [
        f"x{i + 1}[m,j]{': bf16' * (i + 1 < length)} = max(sum[k] x{i}[m,k] * W{i}[j,k], 0)"
        for i in range(length)
    ]
    return Program(_source(inputs, f"x{length}", "bf16[M, C]", statements), "M=4096 C=1024")


def transformer(layers: int) -> Program:
    """Llama's blocks, at the sizes of its 7B model."""
    inputs = {"x0": "bf16[M, 4096]"}
    inputs |= {
        f"{name}_{i}": f"bf16[{shape}]" for i in range(layers) for name, shape in LAYER_WEIGHTS.items()
    }
    calls = [
        f"x{i + 1} = layer(x{i}, {', '.join(f'{name}_{i}' for name in LAYER_WEIGHTS)})" for i in range(layers)
    ]
    layer = LAYER.format(weights=", ".join(f"{name}: bf16[{shape}]" for name, shape in LAYER_WEIGHTS.items()))
    return Program(layer + _source(inputs, f"x{layers}", "bf16[M, 4096]", calls), "M=4096")


def sinkhorn(steps: int) -> Program:
    """Rows and columns are normalised in turn."""
    statements = ["p0[b,i,j] = exp(C[b,i,j])"]
    for i in range(steps):
        statements += [
            f"q{i}[b,i,j] = p{i}[b,i,j] / sum[k] p{i}[b,i,k]",
            f"p{i + 1}[b,i,j] = q{i}[b,i,j] / sum[k] q{i}[b,k,j]",
        ]
    statements.append(f"P[b,i,j] = p{steps}[b,i,j]")
    return Program(_source({"C": "f32[B, N, N]"}, "P", "f32[B, N, N]", statements), "B=512 N=512")


def convbn() -> Program:
    """A transposed convolution, and a batch norm after it."""
    statements = [
        "t[n,k,y < 34,x < 34]: bf16 = "
        "sum[i,j,c,r,s if i + r - 1 == y and j + s - 1 == x] X[n,c,i,j] * W[c,k,r,s]",
        "m[k] = mean[n,y,x] t[n,k,y,x]",
        "v[k] = mean[n,y,x] (t[n,k,y,x] - m[k]) ** 2",
        "Y[n,k,y,x] = (t[n,k,y,x] - m[k]) * rsqrt(v[k] + 1e-5)",
    ]
    inputs = {"W": "bf16[64, 128, 5, 5]", "X": "bf16[512, 64, 32, 32]"}
    return Program(_source(inputs, "Y", "bf16[512, 128, 34, 34]", statements))


@dataclass(frozen=True)
class Image:
    name: str
    channels: int
    side: int


class Network:
    """Collects the weights and the statements of a convolutional network in training mode."""

    def __init__(self, batch: int, given: Image) -> None:
        self.batch = batch
        self.inputs = {given.name: self._type(given)}
        self.statements: list[str] = []

    def _type(self, image: Image) -> str:
        return f"bf16[{self.batch}, {image.channels}, {image.side}, {image.side}]"

    def _weight(self, *shape: int) -> str:
        name = f"W{len(self.inputs)}"
        self.inputs[name] = f"bf16{list(shape)}"
        return name

    def _define(self, channels: int, side: int, value: str, declared: str = "") -> Image:
        name = f"t{len(self.statements)}"
        self.statements.append(f"{name}[n,k,y < {side},x < {side}]{declared} = {value}")
        return Image(name, channels, side)

    def _normed_convolution(self, image: Image, channels: int, taps: int, stride: int) -> Image:
        weight, side = self._weight(channels, image.channels, taps, taps), image.side // stride
        window = f"{image.name}[n,c,{stride}*y + r - {taps // 2},{stride}*x + s - {taps // 2}]"
        t = self._define(channels, side, f"sum[c,r,s] {weight}[k,c,r,s] * ({window} else 0)", ": bf16").name
        self.statements += [
            f"{t}_mean[k] = mean[n,y,x] {t}[n,k,y,x]",
            f"{t}_variance[k] = mean[n,y,x] ({t}[n,k,y,x] - {t}_mean[k]) ** 2",
        ]
        normed = f"({t}[n,k,y,x] - {t}_mean[k]) * rsqrt({t}_variance[k] + 1e-5)"
        return self._define(
            channels, side, f"{normed} * {self._weight(channels)}[k] + {self._weight(channels)}[k]"
        )

    def _relu_of_sum(self, *images: Image) -> Image:
        value = " + ".join(f"{image.name}[n,k,y,x]" for image in images)
        return self._define(images[0].channels, images[0].side, f"max({value}, 0)")

    def stem(self, image: Image) -> Image:
        wide = self._relu_of_sum(self._normed_convolution(image, 64, 7, 2))
        window = f"{wide.name}[n,k,2*y + r - 1,2*x + s - 1]"
        return self._define(64, wide.side // 2, f"max[r < 3, s < 3] ({window} else -inf)")

    def block(self, image: Image, channels: int) -> Image:
        stride = channels // image.channels
        inner = self._relu_of_sum(self._normed_convolution(image, channels, 3, stride))
        outer = self._normed_convolution(inner, channels, 3, 1)
        return self._relu_of_sum(
            outer, image if stride == 1 else self._normed_convolution(image, channels, 1, stride)
        )

    def returning(self, image: Image) -> Program:
        statements = [*self.statements, f"Y[n,k,y,x] = {image.name}[n,k,y,x]"]
        return Program(_source(self.inputs, "Y", self._type(image), statements))

    def classifying(self, image: Image) -> Program:
        weight, bias = self._weight(1000, image.channels), self._weight(1000)
        statements = [
            *self.statements,
            f"pooled[n,k] = mean[y,x] {image.name}[n,k,y,x]",
            f"Y[n,j] = (sum[k] pooled[n,k] * {weight}[j,k]) + {bias}[j]",
        ]
        return Program(_source(self.inputs, "Y", f"bf16[{self.batch}, 1000]", statements))


def resnet18(batch: int) -> Program:
    image = Image("X", 3, 224)
    network = Network(batch, image)
    image = network.stem(image)
    for channels in RESNET_CHANNELS:
        image = network.block(image, channels)
    return network.classifying(image)


def resnet18_blocks(batch: int) -> list[Program]:
    """Its stem, its eight blocks and its head, each as a program of its own."""
    image, programs = Image("X", 3, 224), []
    for channels in (None, *RESNET_CHANNELS):
        network = Network(batch, image)
        result = network.block(image, channels) if channels else network.stem(image)
        programs.append(network.returning(result))
        image = replace(result, name="X")
    return [*programs, Network(batch, image).classifying(image)]


def rows() -> dict[str, list[Program]]:
    """A row with several programs has the sum of their times and launches, and the most of their memory."""
    return {
        "chain_100": [chain(100)],
        "transformer_1": [transformer(1)],
        "transformer_32": [transformer(32)],
        "transformer_1_gradient": [transformer(1).gradient()],
        "transformer_32_gradient": [transformer(32).gradient()],
        "sinkhorn_20_gradient": [sinkhorn(20).gradient()],
        "convbn": [convbn()],
        "resnet18": [resnet18(2)],
        "resnet18_blocks": resnet18_blocks(2),
    }
