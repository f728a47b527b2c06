#include "weft/ops/delta/delta_rule.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "weft/dsl/error.h"
#include "weft/jit/launch.h"
#include "weft/ops/attention/tile_lists.h"
#include "weft/ops/check.h"
#include "weft/ops/delta/decode.h"
#include "weft/ops/delta/kernels.h"

namespace weft::ops {
namespace {

/// One call, with its arguments checked.
struct DeltaCall {
  DeltaCall(Check& check, const DeltaRuleInputs& in, const PackedLayout& layout,
            const DeltaRuleOptions& options)
      : normalize(options.normalize_qk) {
    const auto& [q, k, v, log_decay, beta] = in;
    check.present("the layout", layout.positions());
    check.floats("q", q, {layout.tokens(), Check::kAny, Check::kAny});
    check.tensor("k", k, q.shape(), q.dtype());
    check.tensor("v", v, {layout.tokens(), Check::kAny, Check::kAny}, q.dtype());
    check.floats("log_decay", log_decay, {layout.tokens(), v.size(1)});
    check.floats("beta", beta, {layout.tokens(), v.size(1)});
    if (k.size(1) == 0 || v.size(1) == 0 || v.size(1) % k.size(1) != 0) {
      throw ShapeError(check.message(
          absl::StrCat("v has ", v.size(1), " heads, needs a positive multiple of k's ", k.size(1))));
    }
    check.within("the keys' size", static_cast<double>(k.size(2)), 1, kMaxDeltaKeySize);
    check.positive("the values' size", static_cast<double>(v.size(2)));
    scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(k.size(2))));
    check.positive("the scale", scale);
    config = delta_config(q.device().info(), q.dtype(), k.size(2));
  }

  bool normalize;
  float scale = 1;
  DeltaConfig config;
};

/// What `prepare_chunks` gives.
struct PreparedChunks {
  /// A list of tiles this high has one for each document.
  static constexpr int64_t kWholeDocument = int64_t{1} << 30;

  PreparedChunks(const DeltaRuleInputs& in, const PackedLayout& layout, const DeltaCall& call)
      : chunks(TileLists::of(layout, call.config.chunk, TileLists::Heaviest::first)),
        documents(TileLists::of(layout, kWholeDocument, TileLists::Heaviest::first)),
        numbers(Tensor::empty({layout.tokens()}, i32, in.v.device())) {
    const auto for_each_chunk = [&](int64_t rows, DType dtype) {
      return Tensor::empty({chunks.size(0), in.v.size(1), rows, call.config.chunk}, dtype, in.v.device());
    };
    factors = for_each_chunk(kChunkFactors, f32);
    inverses = for_each_chunk(call.config.chunk, in.v.dtype());
    scores = for_each_chunk(call.config.chunk, in.v.dtype());
    launch(prepare_chunks, in.q, in.k, in.log_decay, in.beta, chunks, call.scale, numbers, factors, inverses,
           scores, call.normalize, call.config);
  }

  Tensor chunks;
  Tensor documents;
  Tensor numbers;
  Tensor factors;
  Tensor inverses;
  Tensor scores;
};

/// What one run of `scan_chunks` writes. Any may be absent.
struct ScanResults {
  Tensor out;
  Tensor updates;
  Tensor states;
  Tensor cache;
  CachePlaces places;
};

void scan_forward(const DeltaRuleInputs& in, const PreparedChunks& prepared, const DeltaConfig& config,
                  const ScanResults& to) {
  launch(scan_chunks, in.q, in.k, in.v, prepared.numbers, prepared.factors, prepared.inverses,
         prepared.scores, prepared.documents, to.out, to.updates, to.states, to.cache, to.places.slots,
         to.places.positions, config);
}

Tensor like_values(const DeltaRuleInputs& in) { return Tensor::empty_like(in.v); }

bool has_document_of_one_token(const PackedLayout& layout) {
  const auto is_one = [](int64_t begin, int64_t end) { return end - begin == 1; };
  return std::ranges::adjacent_find(layout.boundaries(), is_one) != layout.boundaries().end();
}

}  // namespace

Tensor gated_delta_rule(const DeltaRuleInputs& in, const PackedLayout& layout,
                        const DeltaRuleOptions& options) {
  Check check("gated_delta_rule");
  const DeltaCall call(check, in, layout, options);
  Tensor out = like_values(in);
  scan_forward(in, PreparedChunks(in, layout, call), call.config, {.out = out});
  return out;
}

void gated_delta_rule_backward(const Tensor& dout, const DeltaRuleInputs& in, const PackedLayout& layout,
                               const DeltaRuleInputs& gradients, const DeltaRuleOptions& options) {
  Check check("gated_delta_rule_backward");
  const DeltaCall call(check, in, layout, options);
  const auto& [q, k, v, log_decay, beta] = in;
  check.tensor("dout", dout, v.shape(), v.dtype());
  check.tensor("dq", gradients.q, q.shape(), q.dtype());
  check.tensor("dk", gradients.k, k.shape(), k.dtype());
  check.tensor("dv", gradients.v, v.shape(), v.dtype());
  check.tensor("dlog_decay", gradients.log_decay, log_decay.shape(), log_decay.dtype());
  check.tensor("dbeta", gradients.beta, beta.shape(), beta.dtype());

  const PreparedChunks prepared(in, layout, call);
  const Shape each_state{prepared.chunks.size(0), v.size(1), v.size(2), call.config.key_width};
  const Tensor updates = like_values(in);
  const Tensor states = Tensor::empty(each_state, v.dtype(), v.device());
  scan_forward(in, prepared, call.config, {.updates = updates, .states = states});
  const Tensor dsides = like_values(in);
  const Tensor dstates = Tensor::empty(each_state, v.dtype(), v.device());
  launch(scan_chunks_backward, q, k, dout, prepared.numbers, prepared.factors, prepared.inverses,
         prepared.scores, prepared.documents, dsides, dstates, call.config);

  const int64_t group = v.size(1) / k.size(1);
  const auto by_value_head = [&](const Tensor& gradient) {
    return group == 1 ? gradient : Tensor::empty({k.size(0), v.size(1), k.size(2)}, k.dtype(), k.device());
  };
  const Tensor dq = by_value_head(gradients.q);
  const Tensor dk = by_value_head(gradients.k);
  launch(chunk_gradients, q, k, v, dout, prepared.factors, updates, dsides, states, dstates, prepared.chunks,
         call.scale, dq, dk, gradients.v, gradients.log_decay, gradients.beta, call.normalize, call.config);
  if (group == 1) return;
  launch(sum_head_groups, dq, gradients.q, group, call.config);
  launch(sum_head_groups, dk, gradients.k, group, call.config);
}

Tensor decode_delta_rule(const DeltaRuleInputs& in, const PackedLayout& layout, const Tensor& states,
                         const CachePlaces& places, const DeltaRuleOptions& options) {
  Check check("decode_delta_rule");
  const DeltaCall call(check, in, layout, options);
  check.tensor("states", states, {Check::kAny, in.v.size(1), in.v.size(2), in.k.size(2)}, f32);
  check.tensor("slots", places.slots, {layout.tokens()}, i32);
  check.tensor("positions", places.positions, {layout.tokens()}, i32);
  Tensor out = like_values(in);
  if (layout.longest() > 1) {
    scan_forward(in, PreparedChunks(in, layout, call), call.config,
                 {.out = out, .cache = states, .places = places});
  }
  if (has_document_of_one_token(layout)) {
    launch(delta_rule_step, in.q, in.k, in.v, in.log_decay, in.beta, places.slots, places.positions,
           call.scale, out, states, call.normalize, call.config);
  }
  return out;
}

}  // namespace weft::ops
