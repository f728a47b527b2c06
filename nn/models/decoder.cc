#include "weft/nn/models/decoder.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/nn/elementwise.h"
#include "weft/nn/functions/activations.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/moe/activations.h"

namespace weft::nn {
namespace {

using Variables = UnitRunner::Variables;

/// The part that a variant of shapes describes.
template <class Part>
std::unique_ptr<Part> build_part(const auto& shapes, const ParameterFactory& factory) {
  return std::visit(
      [&]<class Shape>(const Shape& shape) -> std::unique_ptr<Part> {
        return std::make_unique<typename Shape::Layer>(shape, factory);
      },
      shapes);
}

/// As in PyTorch, the padding token's row starts at zero.
Initializer with_zero_padding(const DecoderConfig& config) {
  if (!config.padding_token) return config.embedding_initializer;
  return [rest = config.embedding_initializer, row = *config.padding_token, width = config.hidden](
             const Tensor& out, int64_t offset, uint64_t seed) {
    rest(out, offset, seed);
    const auto inside = [&](int64_t element) {
      return std::clamp<int64_t>(element - offset, 0, out.size(0));
    };
    ops::fill(out.slice(0, inside(row * width), inside((row + 1) * width)), 0);
  };
}

}  // namespace

void DecoderLayer::members(const Visitor& visit) {
  mixer_connection->members(visit, "attention_");
  mixer->visit_in_layer(visit);
  feed_forward_connection->members(visit, "feed_forward_");
  feed_forward->visit_in_layer(visit);
}

ResidualState DecoderLayer::forward(const ResidualState& state, LayerContext& context) const {
  // A hidden token has no keys, so the mixer's output for it is zero already.
  const ResidualState mixed =
      mixer_connection->around(state, [&](const Variable& x) { return mixer->forward(x, context); });
  return feed_forward_connection->around(mixed, [&](const Variable& x) {
    return hide_tokens(feed_forward->forward(x, context), context.input.valid);
  });
}

Decoder::Decoder(DecoderConfig config, const Placement& placement)
    : LanguageModel(placement), config_(std::move(config)) {
  const ParameterFactory factory{placement, config_.matrix_initializer};
  const Shape table{config_.vocabulary, config_.hidden};
  const Split by_token{.dimension = 0, .sections = {config_.vocabulary}};
  embedding_ = factory.declare(
      table, {.role = Role::embedding, .initializer = with_zero_padding(config_), .tensor_split = by_token});
  head_ = (config_.tied_head ? embedding_ : placement.declare(table))
              .with_spec({.role = Role::head,
                          .initializer = factory.matrix_initializer(config_.hidden),
                          .parts = {{"head", config_.vocabulary}},
                          .adapter_group = "",
                          .tensor_split = by_token});
  residual_ = build_part<ResidualRule>(config_.residual, factory);
  for (const DecoderConfig::Layer& shape : config_.each_layer) {
    DecoderLayer& layer = layers.emplace_back();
    layer.mixer_connection = residual_->connection(SublayerKind::mixer, factory);
    layer.mixer = build_part<Sublayer>(shape.mixer, factory);
    layer.feed_forward_connection = residual_->connection(SublayerKind::feed_forward, factory);
    layer.feed_forward = build_part<Sublayer>(shape.feed_forward, factory);
  }
}

void Decoder::members(const Visitor& visit) {
  visit("embedding", embedding_);
  for (size_t layer = 0; layer < layers.size(); ++layer)
    visit("blocks." + std::to_string(layer), layers[layer]);
  residual_->members(visit);
  visit("head", head_);
  visit_adapters(visit, head_adapters_);
}

void Decoder::apply_adaptation(const Adaptation& adaptation) {
  head_adapters_ = adapters_for(head_, adaptation);
  for (Adapter& adapter : head_adapters_) {
    // A acts before the hidden states enter the divided head, so each rank gets all of its gradient.
    adapter.a = adapter.a.with_spec({Role::adapter, adapter.a.spec().initializer});
  }
}

BackboneOutput Decoder::hidden_states(const BackboneInput& input, UnitRunner& runner) {
  const auto takes_mask = [](const DecoderLayer& layer) { return layer.mixer->takes_mask(); };
  if (input.valid.defined() && !std::ranges::all_of(layers, takes_mask))
    throw ValueError("Decoder: got a mask of valid tokens, needs the padding left out of the layout instead");
  return forward({.input = input}, runner, {});
}

std::vector<RouterInfo> Decoder::routers() {
  std::vector<RouterInfo> found;
  for (const DecoderLayer& layer : layers) {
    if (const std::optional<RouterInfo> router = layer.feed_forward->router_info()) found.push_back(*router);
  }
  return found;
}

BackboneOutput Decoder::forward(LayerContext context, UnitRunner& runner, std::span<std::any> caches) {
  const BackboneInput input = context.input;
  ResidualState state =
      runner.run(Unit(Unit::Kind::embedding, embedding_), {}, [&](const Variables& /*none*/) {
        const Variable rows = vocabulary_.embedding(embedding_, input.ids, config_.padding_token);
        return residual_->start(hide_tokens(scale(rows, config_.embedding_scale), input.valid));
      });

  context.rope_tables = &rope_tables_;
  if (!config_.trains_indexers) context.input.indexer_warmup = context.input.wants_indexer_loss = false;
  BackboneOutput output;
  int64_t router = 0;
  for (size_t number = 0; number < layers.size(); ++number) {
    DecoderLayer* layer = &layers[number];
    if (layer->feed_forward->router_info()) context.input.routers = input.routers.of_router(router++);
    if (!caches.empty()) context.cache = &caches[number];
    // The indexer's loss leaves the unit as one more output, so that recomputation sees it.
    state = runner.run(Unit(Unit::Kind::layer, *layer), state, [layer, context](const Variables& inputs) {
      LayerContext own = context;
      Variables outputs = layer->forward(inputs, own);
      outputs.push_back(own.indexer_loss);
      return outputs;
    });
    if (const Variable& loss = state.back(); loss.value().defined())
      output.indexer_loss = output.indexer_loss.value().defined() ? add(output.indexer_loss, loss) : loss;
    state.pop_back();
  }

  output.hidden =
      runner.run(Unit(Unit::Kind::final_norm, *residual_), state, [this](const Variables& inputs) {
        return Variables{scale(residual_->finish(inputs), config_.logit_scale)};
      })[0];
  return output;
}

Unit Decoder::head_unit() {
  return head_adapters_.empty() ? Unit(Unit::Kind::head, head_)
                                : Unit(Unit::Kind::head, head_, head_adapters_.front());
}

Variable Decoder::logits(const Variable& hidden) {
  Variable out = vocabulary_.logits(hidden, head_);
  for (const Adapter& adapter : head_adapters_)
    out = add(out, vocabulary_.logits(adapter.reduce(hidden), adapter.b));
  return config_.logit_cap > 0 ? activate(ops::SoftCap{config_.logit_cap}, out) : out;
}

Tensor Decoder::head_cross_entropy(const Variable& hidden, const Tensor& labels, const Tensor& scale,
                                   const ops::CrossEntropyOptions& options) {
  const auto [x, weight] = head_operands(hidden);
  ops::CrossEntropyOptions own = options;
  if (config_.logit_cap > 0) own.soft_cap = config_.logit_cap;
  return vocabulary_.cross_entropy(x, weight, labels, scale, own);
}

Variable Decoder::head_log_probs(const Variable& hidden, const Tensor& targets) {
  const auto [x, weight] = head_operands(hidden);
  return vocabulary_.token_log_probs(x, weight, targets, {.soft_cap = config_.logit_cap});
}

std::pair<Variable, Variable> Decoder::head_operands(const Variable& hidden) const {
  if (head_adapters_.empty()) return {hidden, head_};
  const Adapter& adapter = head_adapters_.front();
  return {join_columns({hidden, adapter.reduce(hidden)}), join_columns({head_, adapter.b})};
}

}  // namespace weft::nn
