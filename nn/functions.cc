#include "weft/nn/functions.h"

#include "weft/nn/autograd/tape.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/embedding/embedding.h"
#include "weft/ops/matmul/matmul.h"
#include "weft/ops/moe/fused_experts.h"
#include "weft/ops/norm/rms_norm.h"
#include "weft/ops/rope/rope.h"

namespace weft::nn {
namespace {

Tensor empty_like(const Tensor& tensor) {
  return Tensor::empty(tensor.shape(), tensor.dtype(), tensor.device());
}

/// Views of a fused projection, or of its gradient.
ops::Qkv split_heads(const Tensor& fused, const AttentionOptions& options, int64_t head_size) {
  const int64_t k_begin = options.heads;
  const int64_t v_begin = k_begin + options.kv_heads;
  const int64_t end = v_begin + options.kv_heads;
  const Tensor heads = fused.reshape({fused.size(0), end, head_size});
  return {heads.slice(1, 0, k_begin), heads.slice(1, k_begin, v_begin), heads.slice(1, v_begin, end)};
}

}  // namespace

Variable embedding(const Variable& table, const Tensor& ids, std::optional<int64_t> padding) {
  const Tensor out = ops::embedding(table.value(), ids);
  if (!Tape::tracks(table)) return Variable(out);
  return Tape::record(out, [ids, padding, gradient = table.gradient()](const Tensor& dout) {
    const ops::Destination dtable = gradient.destination();
    if (!padding) return ops::embedding_backward(dout, ids, dtable);
    // The row keeps what it had, which a tied head may have given it.
    const Tensor row = dtable.tensor.select(0, *padding);
    const Tensor before = Tensor::zeros(row.shape(), row.dtype(), row.device());
    if (dtable.accumulate) ops::copy(row, before);
    ops::embedding_backward(dout, ids, dtable);
    ops::copy(before, row);
  });
}

Variable linear(const Variable& x, const Variable& weight) {
  ops::Check("linear").floats("weight", weight.value(), {ops::Check::kAny, ops::Check::kAny});
  const Tensor out = ops::matmul(x.value(), weight.value().transposed());
  if (!Tape::tracks(x, weight)) return Variable(out);
  const Tensor input = weight.gradient().wanted() ? x.value() : Tensor();
  return Tape::record(out, [input, weight, dx = x.gradient()](const Tensor& dout) {
    if (dx.wanted()) ops::matmul_into(dout, weight.value(), dx.destination());
    if (input.defined()) ops::matmul_into(dout.transposed(), input, weight.gradient().destination());
  });
}

Normalized rms_norm(const Variable& x, const Variable& residual, const Variable& weight, float epsilon) {
  const ops::RmsNormResult result = ops::rms_norm(x.value(), weight.value(), epsilon, residual.value());
  if (!Tape::tracks(x, residual, weight)) return {Variable(result.out), Variable(result.sum)};
  Normalized normalized{Variable::tracked(result.out), Variable::tracked(result.sum)};
  Tape::record([weight, epsilon, sum = normalized.sum, out_gradient = normalized.out.gradient(),
                dx = x.gradient(), dresidual = residual.gradient()] {
    Tensor dsum = sum.gradient().take();
    if (const Tensor dout = out_gradient.take(); dout.defined()) {
      dsum = ops::rms_norm_backward(dout, sum.value(), weight.value(), epsilon,
                                    weight.gradient().destination(), dsum);
    }
    if (!dsum.defined()) return;
    dx.add_shared(dsum);
    dresidual.add_shared(dsum);
  });
  return normalized;
}

Variable attention(const Variable& qkv, const Variable& q_norm, const Variable& k_norm,
                   const Tensor& rope_table, const ops::PackedLayout& layout,
                   const AttentionOptions& options) {
  ops::Check check("attention");
  check.floats("q_norm", q_norm.value(), {ops::Check::kAny});
  const int64_t head_size = q_norm.value().size(0);
  check.floats("qkv", qkv.value(), {layout.tokens(), (options.heads + 2 * options.kv_heads) * head_size});

  const ops::Rotation rotation{rope_table, layout.positions()};
  const ops::Qkv raw = split_heads(qkv.value(), options, head_size);
  const ops::Qkv rotated{ops::norm_rope(raw.q, q_norm.value(), options.norm_epsilon, rotation),
                         ops::norm_rope(raw.k, k_norm.value(), options.norm_epsilon, rotation), raw.v};
  const ops::AttentionResult result = ops::attention(rotated, layout, options.scale);
  const Tensor out = result.out.reshape({layout.tokens(), options.heads * head_size});
  if (!Tape::tracks(qkv, q_norm, k_norm)) return Variable(out);

  return Tape::record(out, [=](const Tensor& dout) {
    const Tensor dqkv = empty_like(qkv.value());
    const ops::Qkv draw = split_heads(dqkv, options, head_size);
    const ops::Qkv drotated{empty_like(raw.q), empty_like(raw.k), draw.v};
    ops::attention_backward(dout.reshape(result.out.shape()), rotated, result, layout, options.scale,
                            drotated);
    ops::norm_rope_backward(drotated.q, raw.q, q_norm.value(), options.norm_epsilon, rotation, draw.q,
                            q_norm.gradient().destination());
    ops::norm_rope_backward(drotated.k, raw.k, k_norm.value(), options.norm_epsilon, rotation, draw.k,
                            k_norm.gradient().destination());
    qkv.gradient().add(dqkv);
  });
}

Variable experts(const Variable& x, const Routed& routed, const Variable& gate_up, const Variable& down) {
  ops::Check("experts").floats("down", down.value(), {ops::Check::kAny, ops::Check::kAny, ops::Check::kAny});
  const ops::ExpertWeights weights{gate_up.value(), down.value()};
  const ops::DispatchPlan plan = ops::plan_dispatch(routed.ids, down.value().size(0));
  const ops::FusedExpertsResult result = ops::fused_experts(x.value(), weights, plan, routed.weights.value());
  if (!Tape::tracks(x, routed.weights, gate_up, down)) return Variable(result.out);

  return Tape::record(result.out, [x, weights, plan, routing = routed.weights, saved = result.preactivations,
                                   dgate_up = gate_up.gradient(),
                                   ddown = down.gradient()](const Tensor& dout) {
    const ops::FusedExpertsGradients gradients = ops::fused_experts_backward(
        dout, x.value(), weights, plan, routing.value(), saved, dgate_up.destination(), ddown.destination());
    x.gradient().add(gradients.x);
    routing.gradient().add(gradients.routing);
  });
}

Tensor cross_entropy(const Variable& hidden, const Variable& head, const Tensor& labels, const Tensor& scale,
                     const ops::CrossEntropyOptions& options) {
  if (!Tape::tracks(hidden, head))
    return ops::head_cross_entropy(hidden.value(), head.value(), labels, options);
  const ops::CrossEntropyResult result = ops::head_cross_entropy_with_gradients(
      hidden.value(), head.value(), labels, scale, head.gradient().destination(), options);
  hidden.gradient().add(result.dhidden);
  return result.loss_sum;
}

}  // namespace weft::nn
