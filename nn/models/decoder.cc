#include "weft/nn/models/decoder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <string>
#include <utility>

#include "weft/ops/elementwise/fill.h"
#include "weft/ops/rope/rope.h"

namespace weft::nn {
namespace {

Parameter allocate(Shape shape, const Placement& placement) {
  return Parameter(Tensor::empty(std::move(shape), placement.dtype, placement.device));
}

uint64_t seed_for(const std::string& name, uint64_t seed) {
  std::vector<uint64_t> words(name.begin(), name.end());
  words.insert(words.end(), {seed, seed >> 32});
  std::array<uint32_t, 2> mixed{};
  std::seed_seq(words.begin(), words.end()).generate(mixed.begin(), mixed.end());
  return uint64_t{mixed[0]} << 32 | mixed[1];
}

}  // namespace

SelfAttention::SelfAttention(const DecoderConfig& config, const Placement& placement)
    : options{.heads = config.heads,
              .kv_heads = config.kv_heads,
              .norm_epsilon = static_cast<float>(config.norm_epsilon),
              .scale = static_cast<float>(1 / std::sqrt(config.head_size))},
      qkv(allocate({config.qkv_width(), config.hidden}, placement)),
      q_norm(allocate({config.head_size}, placement)),
      k_norm(allocate({config.head_size}, placement)),
      output(allocate({config.hidden, config.heads * config.head_size}, placement)) {}

void SelfAttention::members(const Visitor& visit) {
  visit("qkv", qkv);
  visit("q_norm", q_norm);
  visit("k_norm", k_norm);
  visit("output", output);
}

Variable SelfAttention::forward(const Variable& x, const Tensor& rope_table,
                                const ops::PackedLayout& layout) const {
  return linear(attention(linear(x, qkv), q_norm, k_norm, rope_table, layout, options), output);
}

MixtureOfExperts::MixtureOfExperts(const DecoderConfig& config, const Placement& placement)
    : options{.top_k = config.top_k, .renormalize = config.renormalize},
      router(allocate({config.experts, config.hidden}, placement)),
      gate_up(allocate({config.experts, 2 * config.expert_width, config.hidden}, placement)),
      down(allocate({config.experts, config.hidden, config.expert_width}, placement)) {}

void MixtureOfExperts::members(const Visitor& visit) {
  visit("router", router);
  visit("gate_up", gate_up);
  visit("down", down);
}

Variable MixtureOfExperts::forward(const Variable& x, const RouterStatistics& statistics) const {
  return experts(x, route(linear(x, router), options, statistics), gate_up, down);
}

Block::Block(const DecoderConfig& config, const Placement& placement)
    : attention_norm(allocate({config.hidden}, placement)),
      attention(config, placement),
      experts_norm(allocate({config.hidden}, placement)),
      experts(config, placement) {}

void Block::members(const Visitor& visit) {
  visit("attention_norm", attention_norm);
  visit("attention", attention);
  visit("experts_norm", experts_norm);
  visit("experts", experts);
}

Decoder::Decoder(DecoderConfig config, const Placement& placement)
    : embedding(allocate({config.vocabulary, config.hidden}, placement)),
      final_norm(allocate({config.hidden}, placement)),
      head(config.tied_head ? embedding : allocate({config.vocabulary, config.hidden}, placement)),
      config_(std::move(config)) {
  for (int64_t layer = 0; layer < config_.layers; ++layer) blocks.emplace_back(config_, placement);
}

void Decoder::members(const Visitor& visit) {
  visit("embedding", embedding);
  for (size_t layer = 0; layer < blocks.size(); ++layer)
    visit("blocks." + std::to_string(layer), blocks[layer]);
  visit("final_norm", final_norm);
  visit("head", head);
}

void Decoder::initialize(uint64_t seed) {
  const auto deviation = static_cast<float>(config_.initial_deviation);
  map_parameters([&](const std::string& name, const Parameter& parameter) {
    if (name.ends_with("norm")) {
      ops::fill(parameter.value(), 1);
    } else {
      ops::fill_normal(parameter.value(), {.seed = seed_for(name, seed), .deviation = deviation});
    }
    return parameter;
  });
  if (config_.padding_token) ops::fill(embedding.value().select(0, *config_.padding_token), 0);
}

Variable Decoder::forward(const Tensor& ids, const ops::PackedLayout& layout,
                          const RouterStatistics& statistics) {
  const Tensor& angles = rope_table(layout.longest());
  // Each branch's output joins the residual stream inside the next norm.
  Variable residual;
  const auto add_and_normalize = [&](const Variable& branch, const Parameter& weight) {
    const Normalized normalized =
        rms_norm(branch, residual, weight, static_cast<float>(config_.norm_epsilon));
    residual = normalized.sum;
    return normalized.out;
  };

  Variable x = nn::embedding(embedding, ids, config_.padding_token);
  for (const Block& block : blocks) {
    x = block.attention.forward(add_and_normalize(x, block.attention_norm), angles, layout);
    x = block.experts.forward(add_and_normalize(x, block.experts_norm),
                              statistics.of_router(&block - blocks.data()));
  }
  return add_and_normalize(x, final_norm);
}

const Tensor& Decoder::rope_table(int64_t positions) {
  if (!rope_table_.defined() || rope_table_.size(0) < positions || rope_table_.device() != device()) {
    rope_table_ = ops::rope_table(ops::rope_frequencies(config_.head_size, config_.rope_theta),
                                  next_power_of_two(std::max<int64_t>(positions, 16)), device());
  }
  return rope_table_;
}

}  // namespace weft::nn
