#include "weft/nn/functions/prepared_heads.h"

#include <utility>

#include "weft/nn/functions/heads.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/activate.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/hybrid/rotation.h"
#include "weft/ops/moe/activations.h"
#include "weft/ops/norm/rms_norm.h"

namespace weft::nn {
namespace {

/// Views of a fused projection, or of its gradient.
struct HeadViews : ops::Qkv {
  Tensor gate;
};

HeadViews split_heads(const Tensor& fused, const FusedHeads& heads) {
  const AttentionOptions& options = heads.options;
  const HeadFeatures& features = heads.features;
  const int64_t size = options.head_size;
  const int64_t k_begin = options.heads * features.per_query_head();
  const int64_t end = k_begin + options.kv_heads * features.per_key_head();
  ops::Check check("attention");
  check.positive("heads", static_cast<double>(options.heads));
  check.positive("kv_heads", static_cast<double>(options.kv_heads));
  check.floats("qkv", fused, {ops::Check::kAny, end * size});
  const Tensor all = by_head(fused, end);
  const Tensor queries = by_head(fused.slice(1, 0, k_begin * size), options.heads);
  return {{queries.slice(2, 0, size), all.slice(1, k_begin, k_begin + options.kv_heads),
           all.slice(1, end - options.kv_heads, end)},
          features.has_output_gate ? queries.slice(2, size, 2 * size) : Tensor()};
}

/// What happens to the heads [T,heads,d] of q or of k before they meet. One kernel does it, unless RoPE
/// is partial.
struct Preparation {
  [[nodiscard]] Tensor forward(const Tensor& x) const {
    if (rotates_all(x))
      return has_norm() ? ops::norm_rope(x, norm.value(), epsilon, rotation) : ops::rope(x, rotation);
    Tensor out = has_norm() ? ops::rms_norm(rows(x), norm.value(), epsilon).out.reshape(x.shape())
                            : Tensor::empty_like(x);
    if (!has_norm()) ops::copy(x, out);
    ops::copy(ops::rope(rotary_part(out), rotation), rotary_part(out));
    return out;
  }

  void backward(const Tensor& dout, const Tensor& x, const Tensor& dx) const {
    const ops::Destination dnorm = norm.gradient().destination();
    if (rotates_all(x)) {
      return has_norm() ? ops::norm_rope_backward(dout, x, norm.value(), epsilon, rotation, dx, dnorm)
                        : ops::rope_backward(dout, rotation, dx);
    }
    ops::copy(dout, dx);
    ops::rope_backward(rotary_part(dout), rotation, rotary_part(dx));
    if (!has_norm()) return;
    ops::copy(ops::rms_norm_backward(rows(dx), rows(x), norm.value(), epsilon, dnorm).reshape(x.shape()), dx);
  }

  [[nodiscard]] bool has_norm() const { return norm.value().defined(); }
  [[nodiscard]] bool rotates_all(const Tensor& x) const { return 2 * rotation.table.size(-1) >= x.size(2); }
  [[nodiscard]] Tensor rotary_part(const Tensor& x) const {
    return x.slice(2, 0, 2 * rotation.table.size(-1));
  }
  static Tensor rows(const Tensor& x) {
    return ops::contiguous(x).reshape({x.size(0) * x.size(1), x.size(2)});
  }

  Variable norm;
  float epsilon;
  ops::Rotation rotation;
};

}  // namespace

PreparedHeads::PreparedHeads(const FusedHeads& heads, const ops::Rotation& rotation)
    : heads_(heads), rotation_(rotation) {
  const HeadViews raw = split_heads(heads.projection.value(), heads);
  const float epsilon = heads.options.norm_epsilon;
  ready_ = {Preparation{heads.norms.q, epsilon, rotation}.forward(raw.q),
            Preparation{heads.norms.k, epsilon, rotation}.forward(raw.k), raw.v};
  if (!heads.features.normalizes_values) return;
  ready_.v = Tensor::empty_like(raw.v);
  ops::norm_rotate(raw.v, {.epsilon = epsilon}, {.positions = rotation.positions}, ready_.v);
}

Tensor PreparedHeads::output(const Tensor& attended) const {
  const Tensor gate = split_heads(heads_.projection.value(), heads_).gate;
  return side_by_side(gate.defined() ? ops::activate(ops::SigmoidGate(), {gate, attended}) : attended);
}

void PreparedHeads::backward(
    const Tensor& dout, const Tensor& attended,
    const std::function<void(const Tensor&, const ops::Qkv&)>& attend_backward) const {
  const auto& [projection, norms, options, features, sinks] = heads_;
  const Tensor dprojection = Tensor::empty_like(projection.value());
  const HeadViews raw = split_heads(projection.value(), heads_);
  const HeadViews draw = split_heads(dprojection, heads_);
  Tensor dattended = by_head(dout, options.heads);
  if (features.has_output_gate) {
    const Tensor dgated = std::exchange(dattended, Tensor::empty_like(attended));
    ops::activate_backward(ops::SigmoidGate(), dgated, {raw.gate, attended}, {draw.gate, dattended});
  }

  const bool writes_values = !features.normalizes_values && !features.has_keys_as_values;
  ops::Qkv dready{Tensor::empty_like(draw.q), Tensor::empty_like(draw.k),
                  writes_values ? draw.v : Tensor::empty_like(draw.v)};
  attend_backward(dattended, dready);
  Preparation{norms.q, options.norm_epsilon, rotation_}.backward(dready.q, raw.q, draw.q);
  Preparation{norms.k, options.norm_epsilon, rotation_}.backward(dready.k, raw.k, draw.k);
  if (features.normalizes_values) {
    dready.v = ops::norm_rotate_backward(dready.v, raw.v, {.epsilon = options.norm_epsilon},
                                         {.positions = rotation_.positions}, {});
  }
  if (!writes_values) ops::add_into(dready.v, {draw.v, /*accumulate=*/features.has_keys_as_values});
  projection.gradient().add(dprojection);
}

}  // namespace weft::nn
