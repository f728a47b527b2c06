"""The kernels of bench/gpu_language.cc, in Triton. The tiles divide all sizes, so none needs a mask."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def rows(SIZE: tl.constexpr, WIDTH: tl.constexpr) -> tl.tensor:
    """The offsets of this program's SIZE rows of a contiguous matrix."""
    return (tl.program_id(0) * SIZE + tl.arange(0, SIZE))[:, None] * WIDTH + tl.arange(0, WIDTH)


@triton.jit
def transpose(x: tl.tensor, y: tl.tensor, height: tl.tensor, width: tl.tensor, SIZE: tl.constexpr) -> None:
    m = tl.program_id(1) * SIZE + tl.arange(0, SIZE)
    n = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.store(y + n[:, None] * height + m, tl.load(x + m[:, None] * width + n).T)


@triton.jit
def gelu(x: tl.tensor, y: tl.tensor, SIZE: tl.constexpr) -> None:
    values = tl.load(x + rows(SIZE, 1024)).to(tl.float32)
    tl.store(y + rows(SIZE, 1024), 0.5 * values * (1 + tl.erf(values * 0.5**0.5)))


@triton.jit
def capped_softmax(x: tl.tensor, y: tl.tensor, SIZE: tl.constexpr) -> None:
    logits = 30 * libdevice.tanh(tl.load(x + rows(SIZE, 4096)).to(tl.float32) * (1 / 30))
    e = tl.exp(logits - tl.max(logits, 1, keep_dims=True))
    tl.store(y + rows(SIZE, 4096), e * (1 / tl.sum(e, 1, keep_dims=True)))


@triton.jit
def softmax(x: tl.tensor, y: tl.tensor, SIZE: tl.constexpr) -> None:
    values = tl.load(x + rows(1, SIZE))
    e = tl.exp(values - tl.max(values, 1, keep_dims=True))
    tl.store(y + rows(1, SIZE), e / tl.sum(e, 1, keep_dims=True))


@triton.jit
def read_pages(
    cache: tl.tensor, page_table: tl.tensor, keys: tl.tensor, count: tl.tensor, SIZE: tl.constexpr
) -> None:
    head, tokens = tl.program_id(1), (tl.program_id(0) * SIZE + tl.arange(0, SIZE))[:, None]
    slots = tl.load(page_table + tokens // 16) * 16 + tokens % 16
    own = tl.load(cache + (slots * 8 + head) * 128 + tl.arange(0, 128))
    tl.store(keys + (head * count + tokens) * 128 + tl.arange(0, 128), own)


@triton.jit
def varied_gemm(a: tl.tensor, b: tl.tensor, c: tl.tensor, MASKS: tl.constexpr, SIZE: tl.constexpr) -> None:
    """masked_gemm, or else guarded_gemm. b is 2048 × 2048."""
    m = (tl.program_id(1) * SIZE + tl.arange(0, SIZE))[:, None]
    n = tl.program_id(0) * 128 + tl.arange(0, 128)
    k = tl.arange(0, 64)
    left, right = a + m * 2048 + k, b + k[:, None] * 2048 + n
    acc = tl.zeros((SIZE, 128), tl.float32)
    for first in tl.range(0, 2048, 64, num_stages=3):
        x, w = tl.load(left + first), tl.load(right + first * 2048)
        if MASKS:
            x, w = tl.where(k < 60, x, 0), tl.where(k[:, None] < 60, w, 0)
        acc = tl.dot(x, w, acc)
    if not MASKS:  # noqa: SIM102
        if tl.max(acc) > 0:
            acc = tl.dot(tl.load(left), tl.load(right), acc)
    tl.store(c + m * 2048 + n, acc)


@triton.jit
def sort_rows(x: tl.tensor, y: tl.tensor, SIZE: tl.constexpr) -> None:
    tl.store(y + rows(SIZE, 256), tl.sort(tl.load(x + rows(SIZE, 256))))


@triton.jit
def top_8(x: tl.tensor, y: tl.tensor, SIZE: tl.constexpr) -> None:
    tl.store(y + rows(SIZE, 8), tl.topk(tl.load(x + rows(SIZE, 128)), 8))


@triton.jit
def compose(
    later: tl.tensor, later_decay: tl.tensor, earlier: tl.tensor, earlier_decay: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    return earlier + earlier_decay * later, earlier_decay * later_decay


@triton.jit
def discounted_returns(x: tl.tensor, y: tl.tensor, SIZE: tl.constexpr) -> None:
    steps = tl.load(x + rows(SIZE, 1024)), tl.full((SIZE, 1024), 0.99, tl.float32)
    tl.store(y + rows(SIZE, 1024), tl.associative_scan(steps, 1, compose, reverse=True)[0])


@triton.jit
def count_bytes(values: tl.tensor, counts: tl.tensor, SIZE: tl.constexpr) -> None:
    own = tl.load(values + tl.program_id(0) * SIZE + tl.arange(0, SIZE))
    tl.atomic_add(counts + tl.arange(0, 256), tl.histogram(own.to(tl.int32), 256), sem="relaxed")


@triton.jit
def allocate_slots(experts: tl.tensor, counts: tl.tensor, slots: tl.tensor, SIZE: tl.constexpr) -> None:
    tokens = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    tl.store(slots + tokens, tl.atomic_add(counts + tl.load(experts + tokens), 1, sem="relaxed"))


@triton.jit
def small_gemms(a: tl.tensor, b: tl.tensor, c: tl.tensor, SIZE: tl.constexpr) -> None:
    stack = rows(SIZE, 32)[:, :, None] * 32 + tl.arange(0, 32)
    tl.store(c + stack, tl.dot(tl.load(a + stack), tl.load(b + stack)))


@triton.jit
def delta_rule(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, gates: tl.tensor, out: tl.tensor, SIZE: tl.constexpr
) -> None:
    """Each head has 1024 tokens."""
    i, j = tl.arange(0, 64)[:, None], tl.arange(0, 64)[None, :]
    channels = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    state = tl.zeros((128, SIZE), tl.float32)
    for first in tl.range(0, 1024, 64, num_stages=2):
        line = tl.program_id(1) * 1024 + first + tl.arange(0, 64)
        tokens = line[:, None]
        queries = tl.load(q + tokens * 128 + tl.arange(0, 128))
        keys = tl.load(k + tokens * 128 + tl.arange(0, 128))
        values = tl.load(v + tokens * 128 + channels)
        sums = tl.cumsum(tl.load(gates + line * 2), 0)
        log_decay = sums[:, None]
        beta = tl.load(gates + tokens * 2 + 1)
        decays = tl.where(i >= j, tl.exp(log_decay - sums[None, :]), 0)
        system = tl.where(i > j, tl.dot(keys, keys.T) * decays * -beta, 0)
        inverse = tl.where(i == j, 1, tl.where((i ^ j) == 1, system, 0))
        for level in tl.static_range(1, 6):
            between = tl.where((i ^ j) >> level == 1, system, 0)
            inverse = tl.dot(tl.dot(inverse, between), inverse, inverse)
        before = state.to(tl.float16)
        updates = tl.dot(inverse, beta * (values - tl.dot(keys, before) * tl.exp(log_decay)))
        scores = (tl.dot(queries, keys.T) * decays).to(tl.float16)
        answers = tl.dot(scores, updates.to(tl.float16), tl.dot(queries, before) * tl.exp(log_decay))
        tl.store(out + tokens * 128 + channels, answers)
        last = tl.sum(tl.where(i == 63, log_decay, 0))
        state = tl.dot(keys.T, (updates * tl.exp(last - log_decay)).to(tl.float16), state * tl.exp(last))


@triton.jit
def split_k(
    a: tl.tensor,
    b: tl.tensor,
    parts: tl.tensor,
    arrivals: tl.tensor,
    c: tl.tensor,
    depth: tl.tensor,
    SIZE: tl.constexpr,
) -> None:
    """c is 256 × 256, and SIZE programs share each of its tiles."""
    split, tile = tl.program_id(0), tl.program_id(1)
    m = (tile // 4 * 64 + tl.arange(0, 64))[:, None]
    n = tile % 4 * 64 + tl.arange(0, 64)
    acc = tl.zeros((64, 64), tl.float32)
    for first in tl.range(split * 64, depth, SIZE * 64, num_stages=4):
        k = tl.multiple_of(first, 64) + tl.arange(0, 64)
        acc = tl.dot(tl.load(a + m * depth + k), tl.load(b + k[:, None] * 256 + n), acc)
    tl.store(parts + (split * 256 + m) * 256 + n, acc)
    tl.debug_barrier()
    if tl.atomic_add(arrivals + tile, 1, sem="acq_rel") == SIZE - 1:
        total = tl.zeros((64, 64), tl.float32)
        for part in range(SIZE):
            total += tl.load(parts + (part * 256 + m) * 256 + n, cache_modifier=".cg")
        tl.store(c + m * 256 + n, total)


@triton.jit
def scaled_fp8(
    x: tl.tensor_descriptor,
    x_scales: tl.tensor,
    w: tl.tensor_descriptor,
    w_scales: tl.tensor,
    y: tl.tensor_descriptor,
    height: tl.tensor,
    steps: tl.tensor,
    SIZE: tl.constexpr,
) -> None:
    m, column = tl.program_id(1) * SIZE, tl.program_id(0)
    acc = tl.zeros((SIZE, 128), tl.float32)
    for step in tl.range(steps, num_stages=4):
        scales = tl.load(x_scales + step * height + m + tl.arange(0, SIZE))
        scales *= tl.load(w_scales + column * steps + step)
        acc += tl.dot(x.load([m, step * 128]), w.load([column * 128, step * 128]).T) * scales[:, None]
    y.store([m, column * 128], acc.to(tl.float16))


@triton.jit
def paged_decode(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    page_table: tl.tensor,
    out: tl.tensor,
    pages: tl.tensor,
    SIZE: tl.constexpr,
) -> None:
    """Each of 8 KV heads has 16 query heads of 128, and a page has 16 tokens."""
    sequence, head = tl.program_id(0) // 8, tl.program_id(0) % 8
    queries = tl.load(q + rows(16, 128))
    peak = tl.full((16, 1), float("-inf"), tl.float32)
    total = tl.zeros((16, 1), tl.float32)
    acc = tl.zeros((16, 128), tl.float32)
    for first in tl.range(0, 16 * pages, SIZE, num_stages=3):
        tokens = first + tl.arange(0, SIZE)
        slots = tl.load(page_table + sequence * pages + tokens // 16) * 16 + tokens % 16
        cached = (slots[:, None] * 8 + head) * 128 + tl.arange(0, 128)
        scores = tl.dot(queries, tl.load(k + cached).T) * 0.125
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        weights = tl.exp2(scores - new_peak)
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, 1, keep_dims=True)
        acc = tl.dot(weights.to(tl.float16), tl.load(v + cached), acc * decay)
        peak = new_peak
    tl.store(out + rows(16, 128), acc / total)
