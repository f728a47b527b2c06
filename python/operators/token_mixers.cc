// The operators that run along packed sequences.
#include <algorithm>

#include "weft/dsl/error.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/attention/device_layout.h"
#include "weft/ops/attention/tile_lists.h"
#include "weft/ops/check.h"
#include "weft/ops/delta/delta_rule.h"
#include "weft/python/operators/built_in.h"

namespace weft::python {
namespace {

ops::PackedLayout layout_of(const char* op, const Tensor& q, const Tensor& cu_seqlens, int64_t max_seqlen) {
  ops::Check check(op);
  check.floats("q", q, Shape(3, ops::Check::kAny));
  check.shape("cu_seqlens", cu_seqlens, {ops::Check::kAny});
  if (cu_seqlens.size(0) < 2) throw ShapeError(check.message("cu_seqlens needs at least two entries"));
  const Tensor ends = as_indices(op, "cu_seqlens", cu_seqlens).slice(0, 1, cu_seqlens.size(0));
  const int64_t tokens = q.size(0);
  return ops::TileLists::layout_on_device(ops::bounded_offsets(ends, tokens, /*covers=*/true), tokens,
                                          std::clamp<int64_t>(max_seqlen, 0, tokens));
}

std::array<Tensor, 2> attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& sinks,
                                const Tensor& cu_seqlens, int64_t max_seqlen, float scale, int64_t window) {
  const auto [out, lse] =
      ops::attention({q, k, v}, layout_of("attention", q, cu_seqlens, max_seqlen), {scale, window, sinks});
  return {out, lse};
}

std::array<Tensor, 4> attention_backward(const Tensor& dout, const Tensor& out, const Tensor& lse,
                                         const Tensor& q, const Tensor& k, const Tensor& v,
                                         const Tensor& sinks, const Tensor& cu_seqlens, int64_t max_seqlen,
                                         float scale, int64_t window, const Wanted& wanted) {
  const ops::Qkv gradients{gradient_of(q), gradient_of(k), gradient_of(v)};
  const Tensor dsinks = gradient_of(sinks, wanted.at(3));
  ops::attention_backward(dout, {q, k, v}, {out, lse}, layout_of("attention", q, cu_seqlens, max_seqlen),
                          gradients, {scale, window, sinks}, {dsinks});
  return {if_wanted(gradients.q, wanted.at(0)), if_wanted(gradients.k, wanted.at(1)),
          if_wanted(gradients.v, wanted.at(2)), dsinks};
}

Tensor gated_delta_rule(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& log_decay,
                        const Tensor& beta, const Tensor& cu_seqlens, float scale, bool normalize_qk) {
  return ops::gated_delta_rule({q, k, v, log_decay, beta},
                               layout_of("gated_delta_rule", q, cu_seqlens, INT64_MAX),
                               {scale, normalize_qk});
}

std::array<Tensor, 5> gated_delta_rule_backward(const Tensor& dout, const Tensor& q, const Tensor& k,
                                                const Tensor& v, const Tensor& log_decay, const Tensor& beta,
                                                const Tensor& cu_seqlens, float scale, bool normalize_qk,
                                                const Wanted& wanted) {
  const ops::DeltaRuleInputs gradients{gradient_of(q), gradient_of(k), gradient_of(v), gradient_of(log_decay),
                                       gradient_of(beta)};
  ops::gated_delta_rule_backward(dout, {q, k, v, log_decay, beta},
                                 layout_of("gated_delta_rule", q, cu_seqlens, INT64_MAX), gradients,
                                 {scale, normalize_qk});
  return {if_wanted(gradients.q, wanted.at(0)), if_wanted(gradients.k, wanted.at(1)),
          if_wanted(gradients.v, wanted.at(2)), if_wanted(gradients.log_decay, wanted.at(3)),
          if_wanted(gradients.beta, wanted.at(4))};
}

}  // namespace

void add_token_mixers(Operators& operators) {
  operators.add("attention", attention, attention_backward);
  operators.add("gated_delta_rule", gated_delta_rule, gated_delta_rule_backward);
}

}  // namespace weft::python
