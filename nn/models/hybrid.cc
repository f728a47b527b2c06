#include "weft/nn/models/hybrid.h"

#include <algorithm>
#include <string>

#include "weft/nn/elementwise.h"
#include "weft/ops/hybrid/hashed_experts.h"

namespace weft::nn {
namespace {

using Variables = UnitRunner::Variables;

HyperConnection connection(HyperConnection::Use use, const HybridConfig& config, const Placement& placement) {
  return {use, config.streams, config.hidden, config.connections, placement};
}

}  // namespace

std::unique_ptr<LanguageModel> HybridConfig::construct(const Placement& placement) const {
  return std::make_unique<HybridModel>(*this, placement);
}

HybridBlock::HybridBlock(const HybridConfig& config, const HybridConfig::Layer& layer,
                         const Placement& placement)
    : norm_epsilon(static_cast<float>(config.norm_epsilon)),
      attention_connection(connection(HyperConnection::Use::around, config, placement)),
      attention_norm(placement.declare({config.hidden})),
      attention(layer.attention, placement),
      feed_forward_connection(connection(HyperConnection::Use::around, config, placement)),
      feed_forward_norm(placement.declare({config.hidden})) {
  if (config.routers == 0) {
    dense.emplace(config.hidden, config.dense_width, placement);
    return;
  }
  mixture.emplace(MixtureShape{.hidden = config.hidden,
                               .experts = config.experts,
                               .expert_width = config.expert_width,
                               .shared_width = config.shared_width,
                               .has_selection_bias = !layer.hashed,
                               .routing = config.routing},
                  placement);
  mixture->experts.swiglu_limit = mixture->shared->swiglu_limit = config.swiglu_limit;
  if (layer.hashed) {
    expert_table = Parameter(Tensor::unbacked({config.vocabulary, config.top_k}, i64, placement.device),
                             /*trainable=*/false);
  }
}

void HybridBlock::members(const Visitor& visit) {
  visit("attention_connection", attention_connection);
  visit("attention_norm", attention_norm);
  visit("attention", attention);
  visit("feed_forward_connection", feed_forward_connection);
  visit("feed_forward_norm", feed_forward_norm);
  if (mixture) visit("mixture", *mixture);
  if (dense) visit("dense", *dense);
  if (expert_table.value().defined()) visit("expert_table", expert_table);
}

CompressedAttention::Output HybridBlock::forward(const Variable& streams, const Context& context) const {
  // A hidden token has no keys, so its attention's output is zero already.
  CompressedAttention::Output attended;
  const Variable between = attention_connection.around(streams, [&](const Variable& x) {
    attended = attention.forward(rms_norm(x, {}, attention_norm, norm_epsilon).out, context.attention);
    return attended.out;
  });
  const Variable after = feed_forward_connection.around(between, [&](const Variable& x) {
    return hide_tokens(feed_forward(rms_norm(x, {}, feed_forward_norm, norm_epsilon).out, context),
                       context.attention.tokens.valid);
  });
  return {after, attended.indexer_loss};
}

Variable HybridBlock::feed_forward(const Variable& x, const Context& context) const {
  if (dense) return dense->forward(x);
  if (!expert_table.value().defined()) return mixture->forward(x, context.statistics);
  return mixture->forward_to(ops::hashed_experts(expert_table.value(), context.ids), x, context.statistics);
}

HybridModel::HybridModel(HybridConfig config, const Placement& placement)
    : AdaptableModel(config, placement),
      final_norm(placement.declare({config.hidden})),
      config_(std::move(config)) {
  for (const HybridConfig::Layer& layer : config_.each_layer) blocks.emplace_back(config_, layer, placement);
  if (config_.variant == HybridConfig::Variant::deepseek_v4)
    merge = connection(HyperConnection::Use::merge, config_, placement);
}

void HybridModel::members(const Visitor& visit) {
  visit("embedding", embedding);
  for (size_t layer = 0; layer < blocks.size(); ++layer)
    visit("blocks." + std::to_string(layer), blocks[layer]);
  if (merge) visit("merge", *merge);
  visit("final_norm", final_norm);
  visit("head", head);
  visit_adapters(visit, head_adapters);
}

std::vector<RouterInfo> HybridModel::routers() {
  std::vector<RouterInfo> all;
  for (HybridBlock& block : blocks) {
    if (!block.mixture) continue;
    Parameter& bias = block.mixture->selection_bias;
    all.push_back({config_.experts, bias.value().defined() ? &bias : nullptr});
  }
  return all;
}

bool HybridModel::has_indexer_loss() const {
  return config_.variant == HybridConfig::Variant::base &&
         std::ranges::any_of(blocks,
                             [](const HybridBlock& block) { return block.attention.indexer.has_value(); });
}

LanguageModel::Continuation HybridModel::start_text() {
  return [this, cache = ProjectionCache(), length = int64_t{0}](std::span<const int32_t> ids) mutable {
    BackboneInput input = as_input(ids);
    length += std::ssize(ids);
    input.layout = ops::PackedLayout({0, length}, device());
    UnitRunner runner;
    return last_logits(forward(input, runner, &cache).hidden);
  };
}

BackboneOutput HybridModel::forward(const BackboneInput& input, UnitRunner& runner, ProjectionCache* cache) {
  const ops::Tokens tokens{input.layout, input.valid};
  Variable streams = runner.run(Unit(Unit::Kind::embedding, embedding), {}, [&](const Variables& /*none*/) {
    const Variable rows = look_up(embedding, input.ids, config_.padding_token);
    return Variables{spread_streams(hide_tokens(rows, input.valid), config_.streams)};
  })[0];

  BackboneOutput output;
  for (int64_t number = 0; number < config_.layers; ++number) {
    const HybridConfig::Layer& layer = config_.each_layer[number];
    const std::optional<ops::Compression>& compression = layer.attention.compression;
    const HybridBlock::Context context{
        .attention = {.tokens = tokens,
                      .entries = compression ? ops::find_entries(tokens, *compression) : ops::Entries(),
                      .rope_table = rope_table(layer.rope, input),
                      .indexer_rope_table = rope_table(layer.indexer_rope, input),
                      .warmup = input.indexer_warmup && has_indexer_loss(),
                      .wants_indexer_loss = input.wants_indexer_loss && has_indexer_loss(),
                      .cache = cache},
        .ids = input.ids,
        .statistics = config_.routers > 0 ? input.routers.of_router(number) : RouterStatistics()};
    const Variables results = runner.run(
        Unit(Unit::Kind::layer, blocks[number]), {streams}, [this, number, context](const Variables& inputs) {
          const auto [out, loss] = blocks[number].forward(inputs[0], context);
          return Variables{out, loss};
        });
    streams = results[0];
    if (results[1].value().defined())
      output.indexer_loss =
          output.indexer_loss.value().defined() ? add(output.indexer_loss, results[1]) : results[1];
  }

  const Unit last =
      merge ? Unit(Unit::Kind::final_norm, *merge, final_norm) : Unit(Unit::Kind::final_norm, final_norm);
  output.hidden = runner.run(last, {streams}, [this](const Variables& inputs) {
    const Variable merged = merge ? merge->merge(inputs[0]) : mean_of_streams(inputs[0]);
    return Variables{rms_norm(merged, {}, final_norm, static_cast<float>(config_.norm_epsilon)).out};
  })[0];
  return output;
}

Tensor HybridModel::rope_table(const RopeConfig& rope, const BackboneInput& input) {
  if (rope.frequencies.empty()) return {};
  Tensor& kept = rope_tables_[{rope.frequencies, rope.magnitude}];
  return rope.cover(kept, input.layout.longest(), input.ids.device());
}

}  // namespace weft::nn
