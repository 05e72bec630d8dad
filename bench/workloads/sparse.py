"""Workloads of sparse.tsl, and embeddings and packed sequences in training, beside all that PyTorch offers for each."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from bench.workloads.case import Case, Setup, Work, relative_error, training_step

F32 = torch.float32
Function = Callable[..., Any]
# Skewed, one sum has some 700,000 terms in f32, and may still come out near 0.
TOLERANCE = 1e-3
PACKED_LENGTHS = (3000, 517, 4096, 129, 1800, 2222, 64, 901, 2655, 1000)


def _zipf(setup: Setup) -> Tensor:
    """N of the V keys. Key k has about 1/k of the first one's share, as words have in text."""
    keys, count = setup.sizes("V N")
    result: Tensor = keys ** torch.rand(count, device=setup.device, dtype=torch.float64) - 1
    return result.long()


def _keys(setup: Setup) -> Tensor:
    if setup.row.detail == "skewed":
        return torch.randperm(setup.size("V"), device=setup.device)[_zipf(setup)].int()
    return setup.integers(*setup.sizes("V N"), dtype=torch.int32)


def _offsets(setup: Setup) -> Tensor:
    return F.pad(_keys(setup).bincount(minlength=setup.size("V")).cumsum(0), (1, 0)).int()


def _case(
    setup: Setup, inputs: Sequence[Tensor], ways: dict[str, Function], **others: Callable[[], Work]
) -> Case:
    """Each way is a peer that takes the inputs. The first is the reference too, and is also timed compiled."""
    first = next(iter(ways.values()))

    def eager(way: Function) -> Callable[[], Work]:
        return lambda: functools.partial(way, *inputs)

    return Case(
        inputs,
        lambda: first(*(x.double() if x.is_floating_point() else x for x in inputs)),
        {name: eager(way) for name, way in ways.items()}
        | {"inductor": setup.inductor(first, *inputs)}
        | others,
        TOLERANCE,
    )


def _with_empty_groups(case: Case) -> Case:
    """Their -inf is judged as a number that no other group comes near."""

    def finite(y: Tensor) -> Tensor:
        return y.nan_to_num(math.nan, math.inf, -10)

    reference = case.reference
    case.reference, case.compared = lambda: finite(reference()), finite
    return case


# Scatters


def _sums(key: Tensor, x: Tensor, count: int) -> Tensor:
    return x.new_zeros(count).index_add_(0, key, x)


def _maxima(key: Tensor, x: Tensor, count: int) -> Tensor:
    return x.new_full((count,), -torch.inf).scatter_reduce_(0, key, x, "amax")


def scatter_sum(setup: Setup) -> Case:
    count = setup.size("V")
    ways: dict[str, Function] = {
        "index_add_": lambda key, x: _sums(key, x, count),
        "scatter_reduce": lambda key, x: x.new_zeros(count).scatter_reduce_(0, key, x, "sum"),
    }
    return _case(setup, (_keys(setup), setup.random("N", dtype=F32)), ways)


def scatter_max(setup: Setup) -> Case:
    count = setup.size("V")
    ways: dict[str, Function] = {
        "scatter_reduce": lambda key, x: _maxima(key, x, count),
        "index_reduce_": lambda key, x: x.new_full((count,), -torch.inf).index_reduce_(0, key, x, "amax"),
    }
    return _with_empty_groups(_case(setup, (_keys(setup), setup.random("N", dtype=F32)), ways))


def scatter_lse(setup: Setup) -> Case:
    count = setup.size("V")

    def function(key: Tensor, x: Tensor) -> Tensor:
        top = _maxima(key, x, count)
        return top + _sums(key, (x - top.index_select(0, key)).exp(), count).log()

    inputs = _keys(setup), setup.random("N", dtype=F32)
    return _with_empty_groups(_case(setup, inputs, {"scatter_reduce": function}))


def edge_softmax(setup: Setup) -> Case:
    def function(key: Tensor, x: Tensor, node: Tensor) -> Tensor:
        p = (x - _maxima(key, x, len(node)).index_select(0, key)).exp()
        return p / _sums(key, p, len(node)).index_select(0, key)

    inputs = _keys(setup), setup.random("N", dtype=F32), setup.random("V", dtype=F32)
    return _case(setup, inputs, {"scatter_reduce": function})


# Segments


def _owners(start: Tensor, count: int) -> Tensor:
    return torch.repeat_interleave(start.diff(), output_size=count)


def _searched(start: Tensor, count: int) -> Tensor:
    """Inductor searches a slice of the offsets wrongly, and checks the answer's range even in lanes past the end."""
    entries = torch.arange(count, device=start.device, dtype=start.dtype)
    return (torch.searchsorted(start, entries, right=True, out_int32=True) - 1).clamp(0, len(start) - 2)


def _segment_sums(start: Tensor, x: Tensor) -> Tensor:
    return torch.segment_reduce(x, "sum", offsets=start, unsafe=True)


def _matrix(start: Tensor, column: Tensor, value: Tensor) -> Tensor:
    return torch.sparse_csr_tensor(start, column, value, (len(start) - 1,) * 2, check_invariants=False)


def _product(start: Tensor, column: Tensor, value: Tensor, x: Tensor) -> Work:
    matrix = _matrix(start, column, value)
    return lambda: matrix @ x


def segment_sum(setup: Setup) -> Case:
    start, x = _offsets(setup), setup.random("N", dtype=F32)
    ways: dict[str, Function] = {
        "index_add_": lambda start, x: _sums(_searched(start, len(x)), x, len(start) - 1),
        "segment_reduce": _segment_sums,
    }
    return _case(
        setup,
        (start, x),
        ways,
        cusparse=lambda: _product(start, start.new_zeros(len(x)), x, x.new_ones(len(start) - 1)),
    )


def segment_sum_backward(setup: Setup) -> Case:
    start, x, slope = _offsets(setup), setup.random("N", dtype=F32), setup.random("V", dtype=F32)
    ways: dict[str, Function] = {
        "searchsorted": lambda start, x, y, slope: slope.index_select(0, _searched(start, len(x))),
        "repeat_interleave": lambda start, x, y, slope: slope.index_select(0, _owners(start, len(x))),
        "segment_reduce": lambda start, x, y, slope: torch.ops.aten._segment_reduce_backward(
            slope, y, x, "sum", offsets=start
        ),
    }
    return _case(setup, (start, x, _segment_sums(start, x), slope), ways)


def _csr_operands(setup: Setup) -> tuple[Tensor, ...]:
    """If the rows are skewed, so are the columns, as in a graph whose degrees follow a power law."""
    return _offsets(setup), _keys(setup), setup.random("N", dtype=F32), setup.random("V", dtype=F32)


def square_spmv(setup: Setup) -> Case:
    def function(start: Tensor, column: Tensor, value: Tensor, x: Tensor) -> Tensor:
        return _sums(_searched(start, len(value)), value * x.index_select(0, column), len(x))

    inputs = _csr_operands(setup)
    return _case(setup, inputs, {"index_add_": function}, cusparse=lambda: _product(*inputs))


def spmv_backward(setup: Setup) -> Case:
    (start, column, value, x), slope = _csr_operands(setup), setup.random("V", dtype=F32)

    def gradients(owners: Function, start: Tensor, column: Tensor, *floats: Tensor) -> tuple[Tensor, Tensor]:
        value, x, _, slope = floats
        spread = slope.index_select(0, owners(start, len(value)))
        return spread * x.index_select(0, column), _sums(column, spread * value, len(x))

    def autograd() -> Work:
        leaves = _matrix(start, column, value).requires_grad_(), x[:, None].detach().requires_grad_()
        y = torch.sparse.mm(*leaves)

        def work() -> tuple[Tensor, Tensor]:
            of_matrix, of_x = torch.autograd.grad(y, leaves, slope[:, None], retain_graph=True)
            return of_matrix.values(), of_x[:, 0]

        return work

    ways: dict[str, Function] = {
        "searchsorted": functools.partial(gradients, _searched),
        "repeat_interleave": functools.partial(gradients, _owners),
    }
    y = _segment_sums(start, value * x[column])
    return _case(setup, (start, column, value, x, y, slope), ways, **{"csr_autograd~": autograd})


# Windows


def integral_image(setup: Setup) -> Case:
    return _case(setup, [setup.random("H W", dtype=F32)], {"cumsum": lambda x: x.cumsum(1).cumsum(0)})


def box_abs(setup: Setup) -> Case:
    def pooled(x: Tensor) -> Tensor:
        return F.avg_pool2d(x[None], 5, 1, 2, divisor_override=1)[0]

    return _case(setup, [setup.random("H W", dtype=F32)], {"avg_pool2d": pooled})


# Training


def embedding_backward(setup: Setup) -> Case:
    table, word, slope = setup.random("V D"), _zipf(setup), setup.random("N D")
    return Case(
        (table, word, table[word], slope),
        lambda: torch.zeros_like(table, dtype=F32).index_add_(0, word, slope.float()),
        None,
        error=relative_error,
    )


def embedding_train(setup: Setup) -> Case:
    table, word, slope = setup.random("V D"), _zipf(setup), setup.random("N D")

    def function(table: Tensor) -> Tensor:
        return F.embedding(word, table)

    def peer(function: Function) -> Work:
        return lambda: training_step(function, [table], slope)

    return Case(
        (table, word),
        lambda: training_step(function, [table.float()], slope),
        {"eager": lambda: peer(function), "inductor": lambda: peer(setup.compiled(function))},
        run=lambda op: training_step(lambda table: op(table, word), [table], slope),
        error=relative_error,
    )


def packed_train(setup: Setup) -> Case:
    *inputs, slope = (setup.random("N H D") for _ in range(4))
    ends = [end * len(slope) // sum(PACKED_LENGTHS) for end in itertools.accumulate(PACKED_LENGTHS)]
    start = torch.tensor([0, *ends], dtype=torch.int32, device=setup.device)
    lengths = start.diff().tolist()

    def exact(*rows: Tensor) -> Tensor:
        pieces = zip(*(x.transpose(0, 1)[None].split(lengths, 2) for x in rows), strict=True)
        outputs = [F.scaled_dot_product_attention(q, k, v, is_causal=True) for q, k, v in pieces]
        return torch.cat(outputs, 2)[0].transpose(0, 1)

    def flash(*rows: Tensor) -> Any:
        longest = max(lengths)
        return torch.ops.aten._flash_attention_forward(*rows, start, start, longest, longest, 0, True, False)[
            0
        ]

    def flex() -> Function:
        sequence, fast = _owners(start, len(slope)).long(), setup.compiled(flex_attention)

        def seen(b: Any, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return (j <= i) & (sequence[i] == sequence[j])

        mask = create_block_mask(seen, None, None, len(slope), len(slope), setup.device)
        return lambda *rows: fast(*(x.transpose(0, 1)[None] for x in rows), None, mask)[0].transpose(0, 1)

    def peer(function: Function) -> Work:
        return lambda: training_step(function, inputs, slope)

    return Case(
        (*inputs, start),
        lambda: training_step(exact, [x.float() for x in inputs], slope),
        {"flash_varlen": lambda: peer(flash), "flex": lambda: peer(flex())},
        run=lambda op: training_step(lambda *rows: op(*rows, start), inputs, slope),
        error=relative_error,
    )
