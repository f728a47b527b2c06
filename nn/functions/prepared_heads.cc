#include "weft/nn/functions/prepared_heads.h"

#include "weft/nn/functions/heads.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/norm/rms_norm.h"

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
  ops::Check check("attention");
  check.positive("heads", static_cast<double>(options.heads));
  check.positive("kv_heads", static_cast<double>(options.kv_heads));
  check.floats("qkv", fused, {ops::Check::kAny, end * options.head_size});
  const Tensor heads = by_head(fused, end);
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
    if (!has_norm()) return;
    ops::copy(ops::rms_norm_backward(rows(dx), rows(x), norm.value(), epsilon, dnorm).reshape(x.shape()), dx);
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

}  // namespace

PreparedHeads::PreparedHeads(const Tensor& qkv, const HeadNorms& norms, const ops::Rotation& rotation,
                             const AttentionOptions& options)
    : qkv_(qkv), norms_(norms), rotation_(rotation), options_(options), ready_(split_heads(qkv, options)) {
  ready_.q = Preparation{norms.q, options.norm_epsilon, rotation}.forward(ready_.q);
  ready_.k = Preparation{norms.k, options.norm_epsilon, rotation}.forward(ready_.k);
}

Tensor PreparedHeads::backward(const std::function<void(const ops::Qkv&)>& fill) const {
  Tensor dqkv = empty_like(qkv_);
  const ops::Qkv raw = split_heads(qkv_, options_);
  const ops::Qkv draw = split_heads(dqkv, options_);
  const ops::Qkv dready{empty_like(draw.q), empty_like(draw.k), draw.v};
  fill(dready);
  Preparation{norms_.q, options_.norm_epsilon, rotation_}.backward(dready.q, raw.q, draw.q);
  Preparation{norms_.k, options_.norm_epsilon, rotation_}.backward(dready.k, raw.k, draw.k);
  return dqkv;
}

}  // namespace weft::nn
