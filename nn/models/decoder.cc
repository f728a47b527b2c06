#include "weft/nn/models/decoder.h"

#include <string>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/elementwise.h"

namespace weft::nn {
namespace {

using Variables = UnitRunner::Variables;

AttentionShape attention_shape(const DecoderConfig& config, int64_t window) {
  return {.hidden = config.hidden,
          .options = {.heads = config.heads,
                      .kv_heads = config.kv_heads,
                      .head_size = config.head_size,
                      .norm_epsilon = static_cast<float>(config.norm_epsilon),
                      .scale = config.attention_scale,
                      .window = window},
          .norm = config.qk_norm,
          .has_qkv_bias = config.has_qkv_bias,
          .has_output_bias = config.has_output_bias};
}

MixtureShape mixture_shape(const DecoderConfig& config) {
  return {.hidden = config.hidden,
          .experts = config.experts,
          .expert_width = config.expert_width,
          .shared_width = config.shared_width,
          .has_selection_bias = config.has_selection_bias,
          .has_f32_logits = config.has_f32_router_logits,
          .routing = config.routing};
}

}  // namespace

std::unique_ptr<LanguageModel> DecoderConfig::construct(const Placement& placement) const {
  return std::make_unique<Decoder>(*this, placement);
}

Block::Block(const DecoderConfig& config, const DecoderConfig::Layer& layer, const Placement& placement)
    : attention_norm(placement.declare({config.hidden})),
      attention(attention_shape(config, layer.window), placement),
      feed_forward_norm(placement.declare({config.hidden})) {
  if (layer.has_router) {
    mixture.emplace(mixture_shape(config), placement);
  } else {
    dense.emplace(config.hidden, config.dense_width, placement, config.has_dense_bias);
  }
}

void Block::members(const Visitor& visit) {
  visit("attention_norm", attention_norm);
  visit("attention", attention);
  visit("feed_forward_norm", feed_forward_norm);
  if (mixture) visit("mixture", *mixture);
  if (dense) visit("dense", *dense);
}

struct Decoder::Context {
  Tensor rope_table;
  ops::PackedLayout layout;
  RouterStatistics statistics;
  KeyValueCache* cache;
};

Decoder::Decoder(DecoderConfig config, const Placement& placement)
    : AdaptableModel(config, placement),
      final_norm(placement.declare({config.hidden})),
      config_(std::move(config)) {
  for (const DecoderConfig::Layer& layer : config_.each_layer) blocks.emplace_back(config_, layer, placement);
}

void Decoder::members(const Visitor& visit) {
  visit("embedding", embedding);
  for (size_t layer = 0; layer < blocks.size(); ++layer)
    visit("blocks." + std::to_string(layer), blocks[layer]);
  visit("final_norm", final_norm);
  visit("head", head);
  visit_adapters(visit, head_adapters);
}

BackboneOutput Decoder::hidden_states(const BackboneInput& input, UnitRunner& runner) {
  if (input.valid.defined())
    throw ValueError("Decoder: got a mask of valid tokens, needs the padding left out of the layout instead");
  return {forward(input, runner, {})};
}

std::vector<RouterInfo> Decoder::routers() {
  std::vector<RouterInfo> found;
  for (Block& block : blocks) {
    if (block.mixture)
      found.push_back(
          {config_.experts, config_.has_selection_bias ? &block.mixture->selection_bias : nullptr});
  }
  return found;
}

LanguageModel::Continuation Decoder::start_text() {
  return [this, caches = std::vector<KeyValueCache>(blocks.size())](std::span<const int32_t> ids) mutable {
    UnitRunner runner;
    return last_logits(forward(as_input(ids), runner, caches));
  };
}

// Between the units go two variables: a branch's output, and the residual that it joins inside the next norm.
Variable Decoder::forward(const BackboneInput& input, UnitRunner& runner, std::span<KeyValueCache> caches) {
  const int64_t earlier = caches.empty() ? 0 : caches[0].tokens();
  const Tensor& angles =
      config_.rope.cover(rope_table_, earlier + input.layout.longest(), input.ids.device());

  Variables state = runner.run(Unit(Unit::Kind::embedding, embedding), {}, [&](const Variables& /*none*/) {
    return Variables{scale(look_up(embedding, input.ids, config_.padding_token), config_.embedding_scale)};
  });
  state.emplace_back();
  int64_t router = 0;
  for (size_t layer = 0; layer < blocks.size(); ++layer) {
    Block& block = blocks[layer];
    const Context context{angles, input.layout,
                          block.mixture ? input.routers.of_router(router++) : RouterStatistics(),
                          caches.empty() ? nullptr : &caches[layer]};
    state =
        runner.run(Unit(Unit::Kind::layer, block), state, [this, layer, context](const Variables& inputs) {
          return run_layer(blocks[layer], inputs, context);
        });
  }
  return runner.run(Unit(Unit::Kind::final_norm, final_norm), state, [this](const Variables& inputs) {
    const Normalized last =
        rms_norm(inputs[0], inputs[1], final_norm, static_cast<float>(config_.norm_epsilon));
    return Variables{scale(last.out, config_.logit_scale)};
  })[0];
}

Variables Decoder::run_layer(const Block& block, const Variables& inputs, const Context& context) const {
  const auto epsilon = static_cast<float>(config_.norm_epsilon);
  const Normalized first = rms_norm(inputs[0], inputs[1], block.attention_norm, epsilon);
  const Variable attended =
      block.attention.forward(first.out, context.rope_table, context.layout, context.cache);
  const Normalized second =
      rms_norm(scale(attended, config_.branch_scale), first.sum, block.feed_forward_norm, epsilon);
  const Variable fed = block.dense ? block.dense->forward(second.out)
                                   : block.mixture.value().forward(second.out, context.statistics);
  return {scale(fed, config_.branch_scale), second.sum};
}

}  // namespace weft::nn
