// Kernels that Weft was not built around, as their authors would write them. peers/gpu_language.py has the
// same in Triton. Each side takes the best of the same configurations.
#include <algorithm>
#include <limits>
#include <numbers>
#include <string>
#include <vector>

#include "weft/bench/agreement.h"
#include "weft/bench/gpu_timing.h"
#include "weft/dsl/algorithm.h"
#include "weft/dsl/functions.h"
#include "weft/jit/launch.h"

namespace weft::bench {
namespace {

using namespace dsl;
using Tensors = std::vector<Tensor>;

/// What `size` measures is up to the kernel.
struct Tiling {
  int64_t size;
  int warps;
  bool operator==(const Tiling&) const = default;
};

void transpose(In x, Out y, Tiling t) {
  for (auto [m, n] : tiles(x.size(0), t.size, x.size(1), t.size).warps(t.warps))
    y.store({n, m}, x.load({m, n}, {t.size, t.size}).transposed());
}

void gelu(In x, Out y, Tiling t) {
  for (Scalar row : tiles(x.size(0), t.size).warps(t.warps)) {
    const Tile values = x.load({row, 0}, {t.size, 1024});
    y.store({row, 0}, 0.5 * values * (1 + erf(values * (1 / std::numbers::sqrt2))));
  }
}

void capped_softmax(In x, Out y, Tiling t) {
  for (Scalar row : tiles(x.size(0), t.size).warps(t.warps)) {
    const Tile logits = 30 * tanh(x.load({row, 0}, {t.size, 4096}) * (1.0 / 30));
    const Tile e = exp(logits - max(logits, 1));
    y.store({row, 0}, e * reciprocal(sum(e, 1)));
  }
}

/// The manual's, which leaves the warps to the compiler. The tiling's size is the width.
void softmax(In x, Out y, Tiling t) {
  for (Scalar row : grid(x.size(0))) {
    const Tile values = x.load({row, 0}, {1, t.size}, -kInfinity);
    const Tile e = exp(values - max(values, 1));
    y.store({row, 0}, e / sum(e, 1));
  }
}

/// Copies one head's keys out of a cache [pages,16,8,128].
void read_pages(In cache, In page_table, Out keys, Tiling t) {
  for (auto [head, first] : tiles(keys.size(0), 1, keys.size(1), t.size).warps(t.warps)) {
    const Tile tokens = (first + iota(t.size)).column();
    keys[head].store({first, 0}, cache.at({page_table.at({tokens / 16}), tokens % 16, head, iota(128)}));
  }
}

/// Triton overlaps one tile's epilogue with another's GEMM by running two blocks on a multiprocessor, and
/// Weft by these schedules.
Schedule resident(Tiling t) { return {.warps = t.warps, .persistent = true, .ping_pong = t.warps == 4}; }

/// Only the first 60 of each 64 terms count.
void masked_gemm(In a, In b, Out c, Tiling t) {
  for (auto [m, n] : tiles(c.size(0), t.size, c.size(1), 128).scheduled(resident(t))) {
    Tile acc = zeros({t.size, 128});
    for (Scalar k : range(0, a.size(1), 64).pipelined(3)) {
      const Tile counts = iota(64) < 60;
      acc = dot(where(counts, a.load({m, k}, {t.size, 64}), 0),
                where(counts.column(), b.load({k, n}, {64, 128}), 0), acc);
    }
    c.store({m, n}, acc);
  }
}

/// The first 64 terms count twice in the tiles that have a positive element.
void guarded_gemm(In a, In b, Out c, Tiling t) {
  for (auto [m, n] : tiles(c.size(0), t.size, c.size(1), 128).scheduled(resident(t))) {
    Tile acc = zeros({t.size, 128});
    for (Scalar k : range(0, a.size(1), 64).pipelined(3))
      acc = dot(a.load({m, k}, {t.size, 64}), b.load({k, n}, {64, 128}), acc);
    when(max(acc) > 0, [&] { acc = dot(a.load({m, 0}, {t.size, 64}), b.load({0, n}, {64, 128}), acc); });
    c.store({m, n}, acc);
  }
}

void sort_rows(In x, Out y, Tiling t) {
  for (Scalar row : tiles(x.size(0), t.size).warps(t.warps))
    y.store({row, 0}, sort(x.load({row, 0}, {t.size, 256}), 1));
}

void top_8(In x, Out y, Tiling t) {
  for (Scalar row : tiles(x.size(0), t.size).warps(t.warps))
    y.store({row, 0}, top_k(x.load({row, 0}, {t.size, 128}), 1, 8).values);
}

void discounted_returns(In rewards, Out returns, Tiling t) {
  const auto compose = [](const Tiles& later, const Tiles& earlier) {
    return Tiles{earlier[0] + earlier[1] * later[0], earlier[1] * later[1]};
  };
  for (Scalar row : tiles(rewards.size(0), t.size).warps(t.warps))
    returns.store({row, 0},
                  reverse_scan({rewards.load({row, 0}, {t.size, 1024}), Tile(0.99F)}, 1, compose)[0]);
}

void count_bytes(In bytes, Out counts, Tiling t) {
  for (Scalar first : tiles(bytes.size(0), t.size).warps(t.warps))
    counts.atomic_add({0}, histogram(bytes.load({first}, {t.size}), 256));
}

/// Each token takes the next slot of its expert.
void allocate_slots(In experts, InOut counts, Out slots, Tiling t) {
  for (Scalar first : tiles(experts.size(0), t.size).warps(t.warps))
    slots.store({first},
                counts.fetch_add_at({experts.load({first}, {t.size})}, 1, std::memory_order_relaxed));
}

void batched_dot(In a, In b, Out c, Tiling t) {
  const Shape stack{t.size, 32, 32};
  for (Scalar i : tiles(a.size(0), t.size).warps(t.warps))
    c.store({i, 0, 0}, dot(a.load({i, 0, 0}, stack), b.load({i, 0, 0}, stack)));
}

/// The gated delta rule in one kernel, for [heads,T,128] and gates [heads,T,2] (log decay and β). Each chunk
/// of 64 tokens solves its triangular system by blocks in TF32. The tiling's size is that of a block of
/// values.
void delta_rule(In q, In k, In v, In gates, Out out, Tiling t) {
  const auto tf32_dot = [](const Tile& a, const Tile& b, const Operand& acc) {
    return dot(a, b, acc, Precision::tf32);
  };
  for (auto [head, channel] : tiles(v.size(0), 1, v.size(2), t.size).warps(t.warps)) {
    const Tile i = iota(64).column();
    const Tile j = iota(64);
    Tile state = zeros({128, t.size});
    for (Scalar first : range(0, v.size(1), 64).pipelined(2)) {
      const Tile queries = q[head].load({first, 0}, {64, 128});
      const Tile keys = k[head].load({first, 0}, {64, 128});
      const Tile values = v[head].load({first, channel}, {64, t.size});
      const Tile log_decay = cumsum(gates[head].load({first, 0}, {64, 1}), 0);
      const Tile beta = gates[head].load({first, 1}, {64, 1});
      const Tile decays = where(i >= j, exp(log_decay - log_decay.transposed()), 0);
      const Tile system = where(i > j, dot(keys, keys.transposed()) * decays * -beta, 0);
      Tile inverse = where(i == j, 1, where((i ^ j) == 1, system, 0));
      for (int block = 2; block < 64; block *= 2) {
        const Tile between = where(((i ^ j) & -block) == block, system, 0);
        inverse = tf32_dot(tf32_dot(inverse, between, 0.0F), inverse, inverse);
      }
      const Tile before = state.to(f16);
      const Tile updates = tf32_dot(inverse, beta * (values - dot(keys, before) * exp(log_decay)), 0.0F);
      const Tile scores = (dot(queries, keys.transposed()) * decays).to(f16);
      out[head].store({first, channel}, dot(scores, updates.to(f16), dot(queries, before) * exp(log_decay)));
      const Tile last = log_decay.slice(0, 63, 1);
      state = dot(keys.transposed(), (updates * exp(last - log_decay)).to(f16), state * exp(last));
    }
  }
}

/// Keys of about unit length, and gates in their ranges.
void prepare_delta_inputs(InOut k, InOut gates) {
  for (auto [head, first] : tiles(k.size(0), 1, k.size(1), 64)) {
    k[head].store({first, 0}, k[head].load({first, 0}, {64, 128}) * 0.08);
    const Tile shares = sigmoid(gates[head].load({first, 0}, {64, 2}));
    gates[head].store({first, 0}, where(iota(2) == 0, shares * -0.1, shares));
  }
}

// examples/ explains these three.
void split_k(In a, In b, InOut parts, InOut arrivals, Out c, Tiling t) {
  for (auto [row, column, split] : grid(arrivals.size(0), arrivals.size(1), t.size).warps(t.warps)) {
    const Indices origin{row * 64, column * 64};
    Tile acc = zeros({64, 64});
    for (Scalar k : range(split * 64, a.size(1), t.size * 64).pipelined(4))
      acc = dot(a.load({origin[0], k}, {64, 64}), b.load({k, origin[1]}, {64, 64}), acc);
    parts[split].store(origin, acc);
    when(arrivals.fetch_add_at({row, column}, 1) == t.size - 1, [&] {
      acc = 0;
      for (Scalar part : range(t.size)) acc += parts[part].load(origin, {64, 64});
      c.store(origin, acc);
    });
  }
}

void scaled_fp8(In x, In x_scales, In w, In w_scales, Out y, Tiling t) {
  for (auto [m, n] :
       tiles(y.size(0), t.size, y.size(1), 128).scheduled({.warps = t.warps, .persistent = true})) {
    Tile acc = zeros({t.size, 128});
    for (Scalar k : range(0, x.size(1), 128).pipelined(4)) {
      const Tile scales = x_scales[k / 128].load({m}, {t.size}).column() * w_scales.at({n / 128, k / 128});
      acc += dot(x.load({m, k}, {t.size, 128}), w.load({n, k}, {128, 128}).transposed()) * scales;
    }
    y.store({m, n}, acc);
  }
}

void paged_decode(In q, In k, In v, In page_table, Out out, Tiling t) {
  for (auto [sequence, head] : grid(q.size(0), q.size(1)).warps(t.warps)) {
    const Tile queries = q[sequence][head].load({0, 0}, {16, 128});
    Tile peak = full({16, 1}, -kInfinity);
    Tile total = zeros({16, 1});
    Tile acc = zeros({16, 128});
    for (Scalar first : range(0, 16 * page_table.size(1), t.size).pipelined(3)) {
      const Tile tokens = first + iota(t.size);
      const Indices rows{page_table.at({sequence, tokens / 16}) * 16 + tokens % 16, 0};
      const Tile scores = dot(queries, k.select(1, head).load(rows, {t.size, 128}).transposed()) * 0.125;
      const Tile new_peak = maximum(peak, max(scores, 1));
      const Tile weights = exp2(scores - new_peak);
      const Tile decay = exp2(peak - new_peak);
      total = total * decay + sum(weights, 1);
      acc = dot(weights.to(f16), v.select(1, head).load(rows, {t.size, 128}), acc * decay);
      peak = new_peak;
    }
    out[sequence][head].store({0, 0}, acc / total);
  }
}

void draw_integers(Out x, Scalar end) {
  for (Scalar i : tiles(x.size(0), 1024)) x.store({i}, random_bits(1, i + iota(1024))[0] % end);
}

Tensor random_integers(const Shape& shape, int64_t end, DType dtype, Device device) {
  const Tensor x = Tensor::empty({element_count(shape)}, dtype, device);
  launch(draw_integers, x, end);
  return x.reshape(shape);
}

struct Workload {
  std::string name;
  /// The inputs grow with `scale`, which is 1 for the check and 64 for the timing.
  std::function<Tensors(int64_t scale, Device)> inputs;
  std::function<Tensor(const Tensors&, Tiling)> run;
  std::vector<Tiling> tilings;
};

/// For a kernel from one matrix to one matrix of `width`.
Workload on_rows(const char* name, void (*kernel)(In, Out, Tiling), const Shape& shape, DType dtype,
                 int64_t width, const std::vector<Tiling>& tilings) {
  return {name,
          [=](int64_t scale, Device on) {
            return Tensors{random_tensor({scale * shape[0], shape[1]}, dtype, on)};
          },
          [=](const Tensors& in, Tiling t) {
            Tensor y = Tensor::empty({in[0].size(0), width}, dtype, in[0].device());
            launch(kernel, in[0], y, t);
            return y;
          },
          tilings};
}

std::vector<Workload> memory_workloads() {
  return {on_rows("gelu", gelu, {1024, 1024}, f16, 1024, {{1, 4}, {2, 4}, {4, 8}}),
          on_rows("capped_softmax", capped_softmax, {256, 4096}, f16, 4096, {{1, 4}, {1, 8}, {1, 16}}),
          on_rows("softmax", softmax, {256, 4096}, f32, 4096, {{4096, 4}}),
          on_rows("wide_softmax", softmax, {32, 32768}, f32, 32768, {{32768, 4}}),
          {"read_pages",
           [](int64_t scale, Device on) {
             return Tensors{random_tensor({64 * scale, 16, 8, 128}, f16, on),
                            random_integers({64 * scale}, 64 * scale, i32, on)};
           },
           [](const Tensors& in, Tiling t) {
             Tensor keys = Tensor::empty({8, 16 * in[1].size(0), 128}, f16, in[0].device());
             launch(read_pages, in[0], in[1], keys, t);
             return keys;
           },
           {{16, 4}, {32, 4}, {64, 8}}},
          on_rows("sort", sort_rows, {1024, 256}, f32, 256, {{1, 1}, {4, 4}, {8, 4}}),
          on_rows("top_8", top_8, {2048, 128}, f32, 8, {{4, 1}, {16, 4}, {32, 4}}),
          on_rows("discounted_returns", discounted_returns, {512, 1024}, f32, 1024, {{1, 1}, {1, 4}, {4, 4}}),
          {"transpose",
           [](int64_t scale, Device on) { return Tensors{random_tensor({128 * scale, 8192}, f16, on)}; },
           [](const Tensors& in, Tiling t) {
             Tensor y = Tensor::empty({in[0].size(1), in[0].size(0)}, f16, in[0].device());
             launch(transpose, in[0], y, t);
             return y;
           },
           {{32, 4}, {64, 4}, {128, 8}}},
          {"histogram",
           [](int64_t scale, Device on) { return Tensors{random_integers({scale << 20}, 256, u8, on)}; },
           [](const Tensors& in, Tiling t) {
             Tensor counts = Tensor::zeros({256}, i32, in[0].device());
             launch(count_bytes, in[0], counts, t);
             return counts;
           },
           {{4096, 4}, {16384, 8}, {32768, 16}}},
          {"slots",
           [](int64_t scale, Device on) { return Tensors{random_integers({scale << 14}, 256, i32, on)}; },
           [](const Tensors& in, Tiling t) {
             Tensor counts = Tensor::zeros({256}, i32, in[0].device());
             launch(allocate_slots, in[0], counts, Tensor::empty(in[0].shape(), i32, in[0].device()), t);
             return counts;
           },
           {{128, 4}, {512, 4}, {1024, 8}}}};
}

Workload gemm_workload(const char* name, void (*kernel)(In, In, Out, Tiling)) {
  return {name,
          [](int64_t scale, Device on) {
            return Tensors{random_tensor({128 * scale, 2048}, f16, on), random_tensor({2048, 2048}, f16, on)};
          },
          [=](const Tensors& in, Tiling t) {
            Tensor c = Tensor::empty(in[0].shape(), f16, in[0].device());
            launch(kernel, in[0], in[1], c, t);
            return c;
          },
          {{64, 4}, {128, 4}, {128, 8}}};
}

std::vector<Workload> gemm_workloads() {
  return {gemm_workload("masked_gemm", masked_gemm),
          gemm_workload("guarded_gemm", guarded_gemm),
          {"batched_dot",
           [](int64_t scale, Device on) {
             return Tensors{random_tensor({512 * scale, 32, 32}, f16, on),
                            random_tensor({512 * scale, 32, 32}, f16, on)};
           },
           [](const Tensors& in, Tiling t) {
             Tensor c = Tensor::empty(in[0].shape(), f16, in[0].device());
             launch(batched_dot, in[0], in[1], c, t);
             return c;
           },
           {{1, 1}, {2, 2}, {4, 4}}},
          {"delta_rule",
           [](int64_t scale, Device on) {
             const Shape shape{2 * scale, 1024, 128};
             Tensors in{random_tensor(shape, f16, on), random_tensor(shape, f16, on),
                        random_tensor(shape, f16, on), random_tensor({2 * scale, 1024, 2}, f32, on)};
             launch(prepare_delta_inputs, in[1], in[3]);
             return in;
           },
           [](const Tensors& in, Tiling t) {
             Tensor out = Tensor::empty(in[2].shape(), f16, in[2].device());
             launch(delta_rule, in[0], in[1], in[2], in[3], out, t);
             return out;
           },
           {{64, 4}, {128, 4}, {128, 8}}},
          {"split_k",
           [](int64_t scale, Device on) {
             return Tensors{random_tensor({256, 1024 * scale}, f16, on),
                            random_tensor({1024 * scale, 256}, f16, on)};
           },
           [](const Tensors& in, Tiling t) {
             const Device on = in[0].device();
             Tensor c = Tensor::empty({256, 256}, f16, on);
             launch(split_k, in[0], in[1], Tensor::empty({t.size, 256, 256}, f32, on),
                    Tensor::zeros({4, 4}, i32, on), c, t);
             return c;
           },
           {{8, 4}, {16, 4}, {32, 4}}},
          {"scaled_fp8",
           [](int64_t scale, Device on) {
             return Tensors{random_tensor({256 * scale, 1024}, e4m3, on),
                            random_tensor({8, 256 * scale}, f32, on), random_tensor({2048, 1024}, e4m3, on),
                            random_tensor({16, 8}, f32, on)};
           },
           [](const Tensors& in, Tiling t) {
             Tensor y = Tensor::empty({in[0].size(0), 2048}, f16, in[0].device());
             launch(scaled_fp8, in[0], in[1], in[2], in[3], y, t);
             return y;
           },
           {{64, 4}, {128, 8}}},
          {"paged_decode",
           [](int64_t scale, Device on) {
             const Shape cache{2048 * scale, 8, 128};
             return Tensors{random_tensor({scale, 8, 16, 128}, f16, on), random_tensor(cache, f16, on),
                            random_tensor(cache, f16, on),
                            random_integers({scale, 128}, 128 * scale, i32, on)};
           },
           [](const Tensors& in, Tiling t) {
             Tensor out = Tensor::empty(in[0].shape(), f16, in[0].device());
             launch(paged_decode, in[0], in[1], in[2], in[3], out, t);
             return out;
           },
           {{32, 1}, {32, 2}, {64, 4}, {128, 4}}}};
}

void time_workload(benchmark::State& state, const Workload& workload) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  const Tensors small = workload.inputs(1, *device);
  Tensors on_host;
  for (const Tensor& tensor : small) on_host.push_back(tensor.to(Device::cpu()));
  const Tensor expected = workload.run(on_host, workload.tilings.front());
  const Tensors large = workload.inputs(64, *device);
  double best = std::numeric_limits<double>::infinity();
  for (const Tiling& tiling : workload.tilings) {
    check_agreement(state, workload.run(small, tiling), expected);
    best = std::min(best, median_seconds(*device, [&] { workload.run(large, tiling); }));
  }
  for ([[maybe_unused]] auto once : state) state.SetIterationTime(best);
}

[[maybe_unused]] const bool kLanguageRegistered = [] {
  for (const std::vector<Workload>& group : {memory_workloads(), gemm_workloads()}) {
    for (const Workload& workload : group)
      benchmark::RegisterBenchmark(("gpu_language/" + workload.name).c_str(), time_workload, workload)
          ->Apply(timed_once);
  }
  return true;
}();

}  // namespace
}  // namespace weft::bench
