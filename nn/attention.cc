#include "weft/nn/attention.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "weft/nn/autograd/tape.h"
#include "weft/nn/heads.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/norm/rms_norm.h"
#include "weft/ops/rope/rope.h"

namespace weft::nn {
namespace {

Tensor empty_like(const Tensor& tensor) {
  return Tensor::empty(tensor.shape(), tensor.dtype(), tensor.device());
}

/// Views of a fused projection, or of its gradient.
ops::Qkv split_heads(const Tensor& fused, const AttentionOptions& options) {
  const int64_t k_begin = options.heads;
  const int64_t v_begin = k_begin + options.kv_heads;
  const int64_t end = v_begin + options.kv_heads;
  ops::Check("attention").floats("qkv", fused, {ops::Check::kAny, end * options.head_size});
  const Tensor heads = fused.reshape({fused.size(0), end, options.head_size});
  return {heads.slice(1, 0, k_begin), heads.slice(1, k_begin, v_begin), heads.slice(1, v_begin, end)};
}

/// What happens to the heads [T,heads,d] of q or of k before they meet. One kernel does it, unless only
/// some channels turn.
struct Preparation {
  [[nodiscard]] Tensor forward(const Tensor& x) const {
    if (turns_all(x))
      return has_norm() ? ops::norm_rope(x, norm.value(), epsilon, rotation) : ops::rope(x, rotation);
    Tensor out =
        has_norm() ? ops::rms_norm(rows(x), norm.value(), epsilon).out.reshape(x.shape()) : empty_like(x);
    if (!has_norm()) ops::copy(x, out);
    ops::copy(ops::rope(turning(out), rotation), turning(out));
    return out;
  }

  void backward(const Tensor& dout, const Tensor& x, const Tensor& dx) const {
    const ops::Destination dnorm = norm.gradient().destination();
    if (turns_all(x)) {
      return has_norm() ? ops::norm_rope_backward(dout, x, norm.value(), epsilon, rotation, dx, dnorm)
                        : ops::rope_backward(dout, rotation, dx);
    }
    ops::copy(dout, dx);
    ops::rope_backward(turning(dout), rotation, turning(dx));
    if (has_norm())
      ops::copy(ops::rms_norm_backward(rows(dx), rows(x), norm.value(), epsilon, dnorm).reshape(x.shape()),
                dx);
  }

  [[nodiscard]] bool has_norm() const { return norm.value().defined(); }
  [[nodiscard]] bool turns_all(const Tensor& x) const { return 2 * rotation.table.size(-1) >= x.size(2); }
  [[nodiscard]] Tensor turning(const Tensor& x) const { return x.slice(2, 0, 2 * rotation.table.size(-1)); }
  static Tensor rows(const Tensor& x) {
    return ops::contiguous(x).reshape({x.size(0) * x.size(1), x.size(2)});
  }

  Variable norm;
  float epsilon;
  ops::Rotation rotation;
};

/// A fused projection, made ready for the attention kernels.
struct Heads {
  Heads(const Tensor& qkv, const HeadNorms& norms, const ops::Rotation& rotation,
        const AttentionOptions& options)
      : of_q{norms.q, options.norm_epsilon, rotation},
        of_k{norms.k, options.norm_epsilon, rotation},
        raw(split_heads(qkv, options)),
        ready{of_q.forward(raw.q), of_k.forward(raw.k), raw.v} {}

  Preparation of_q;
  Preparation of_k;
  ops::Qkv raw;
  ops::Qkv ready;
};

}  // namespace

Variable attention(const Variable& qkv, const HeadNorms& norms, const Tensor& rope_table,
                   const ops::PackedLayout& layout, const AttentionOptions& options) {
  ops::Check("attention").present("rope_table", rope_table);
  const Heads heads(qkv.value(), norms, {rope_table, layout.positions()}, options);
  const ops::AttentionResult result = ops::attention(heads.ready, layout, options.scale, options.window);
  if (!Tape::tracks(qkv, norms.q, norms.k)) return Variable(side_by_side(result.out));

  return Tape::record(side_by_side(result.out), [qkv, heads, result, layout, options](const Tensor& dout) {
    const Tensor dqkv = empty_like(qkv.value());
    const ops::Qkv draw = split_heads(dqkv, options);
    const ops::Qkv dready{empty_like(draw.q), empty_like(draw.k), draw.v};
    ops::attention_backward(dout.reshape(result.out.shape()), heads.ready, result, layout, options.scale,
                            dready, options.window);
    heads.of_q.backward(dready.q, heads.raw.q, draw.q);
    heads.of_k.backward(dready.k, heads.raw.k, draw.k);
    qkv.gradient().add(dqkv);
  });
}

Variable KeyValueCache::attend(const Variable& qkv, const HeadNorms& norms, const Tensor& rope_table,
                               const AttentionOptions& options) {
  const Device device = qkv.value().device();
  const int64_t first = tokens_;
  const int64_t count = qkv.value().size(0);
  std::vector<int64_t> positions(count);
  std::iota(positions.begin(), positions.end(), first);
  const ops::Rotation rotation{rope_table, Tensor::from_integers(positions, {count}, i32, device)};
  const ops::Qkv added = Heads(qkv.value(), norms, rotation, options).ready;
  append(added.k, added.v);
  if (first == 0) {
    const ops::PackedLayout layout({0, count}, device);
    return Variable(side_by_side(ops::attention(added, layout, options.scale, options.window).out));
  }

  const Tensor out = empty_like(added.q);
  for (int64_t token = 0; token < count; ++token) {
    const int64_t end = first + token + 1;
    const Tensor seen =
        kept_.slice(1, options.window == 0 ? 0 : std::max<int64_t>(end - options.window, 0), end);
    const ops::Qkv last{added.q.slice(0, token, token + 1), seen.select(0, 0), seen.select(0, 1)};
    ops::copy(ops::attention_of_last(last, options.scale), out.slice(0, token, token + 1));
  }
  return Variable(side_by_side(out));
}

void KeyValueCache::append(const Tensor& keys, const Tensor& values) {
  const int64_t end = tokens_ + keys.size(0);
  if (!kept_.defined() || kept_.size(1) < end) {
    const Tensor larger =
        Tensor::empty({2, next_power_of_two(end), keys.size(1), keys.size(2)}, keys.dtype(), keys.device());
    if (tokens_ > 0) ops::copy(kept_.slice(1, 0, tokens_), larger.slice(1, 0, tokens_));
    kept_ = larger;
  }
  ops::copy(keys, kept_.select(0, 0).slice(0, tokens_, end));
  ops::copy(values, kept_.select(0, 1).slice(0, tokens_, end));
  tokens_ = end;
}

}  // namespace weft::nn
