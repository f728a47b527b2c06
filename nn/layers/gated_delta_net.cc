#include "weft/nn/layers/gated_delta_net.h"

#include <absl/strings/str_cat.h>

#include <utility>
#include <vector>

#include "weft/ops/elementwise/activate.h"

namespace weft::nn {
namespace {

Units key_head_units(const GatedDeltaOptions& options) {
  return {options.key_heads, absl::StrCat("linear attention's ", options.key_heads, " key heads with ",
                                          options.value_heads, " value heads")};
}

Split by_key_heads(const GatedDeltaOptions& options, std::vector<int64_t> sections) {
  return {.dimension = 0, .sections = std::move(sections), .units = key_head_units(options)};
}

Linear input_projection(const GatedDeltaShape& shape, const ParameterFactory& factory,
                        std::vector<RowPart> parts) {
  return {
      {shape.hidden, std::move(parts), "attention", TensorParallel::column, key_head_units(shape.options)},
      factory};
}

Linear qkvz_projection(const GatedDeltaShape& shape, const ParameterFactory& factory) {
  const GatedDeltaOptions& options = shape.options;
  const int64_t keys = options.key_width();
  const int64_t values = options.value_width();
  if (options.order == DeltaOrder::by_key_head)
    return input_projection(shape, factory, {{"in_proj_qkvz", 2 * keys + 2 * values}});
  Linear projection =
      input_projection(shape, factory, {{"in_proj_qkv", 2 * keys + values}, {"in_proj_z", values}});
  ParameterSpec spec = projection.weight.spec();
  spec.tensor_split = by_key_heads(options, {keys, keys, values, values});
  projection.weight = projection.weight.with_spec(std::move(spec));
  return projection;
}

Linear ba_projection(const GatedDeltaShape& shape, const ParameterFactory& factory) {
  const int64_t heads = shape.options.value_heads;
  if (shape.options.order == DeltaOrder::by_key_head)
    return input_projection(shape, factory, {{"in_proj_ba", 2 * heads}});
  return input_projection(shape, factory, {{"in_proj_b", heads}, {"in_proj_a", heads}});
}

/// As in transformers, the rates are uniform between 0.01 and 16.
void draw_log_rates(const Tensor& out, int64_t offset, uint64_t seed) {
  constexpr float kLowest = 0.01F;
  constexpr float kHalfRange = (16 - kLowest) / 2;
  const Tensor centred = Tensor::empty(out.shape(), f32, out.device());
  uniformly_distributed(kHalfRange)(centred, offset, seed);
  ops::activate_into([](const dsl::Tile& x) { return dsl::log(x + (kLowest + kHalfRange)); }, {centred}, out);
}

}  // namespace

GatedDeltaNet::GatedDeltaNet(const GatedDeltaShape& shape, const ParameterFactory& factory)
    : options(shape.options),
      qkvz(qkvz_projection(shape, factory)),
      ba(ba_projection(shape, factory)),
      norm(factory.norm(options.value_size)),
      output({options.value_width(),
              {{"out", shape.hidden}},
              "attention",
              TensorParallel::row,
              key_head_units(options)},
             factory) {
  // Each tap is a gain of one channel. They form no matrix that Muon could orthogonalize.
  convolution =
      factory.declare({options.convolved_width(), 1, shape.taps},
                      {.role = Role::bias,
                       .initializer = factory.matrix_initializer(shape.taps),
                       .tensor_split = by_key_heads(
                           options, {options.key_width(), options.key_width(), options.value_width()})});
  const auto for_each_head = [&](const Initializer& initializer) {
    return factory.declare({options.value_heads},
                           {.role = Role::bias,
                            .initializer = initializer,
                            .tensor_split = by_key_heads(options, {options.value_heads})});
  };
  log_rate = for_each_head(draw_log_rates);
  step_bias = for_each_head(all_equal_to(1));
}

void GatedDeltaNet::members(const Visitor& visit) {
  visit("qkvz", qkvz);
  visit("ba", ba);
  visit("convolution", convolution);
  visit("log_rate", log_rate);
  visit("step_bias", step_bias);
  visit("norm", norm);
  visit("output", output);
}

Variable GatedDeltaNet::forward(const Variable& x, LayerContext& context) const {
  const Variable entered = region.enter(x);
  const GatedDeltaInputs in{qkvz.forward(entered), ba.forward(entered), convolution, log_rate, step_bias,
                            region.enter(norm)};
  GatedDeltaOptions part = options;
  part.value_heads = log_rate.value().size(0);
  part.key_heads = options.key_heads * part.value_heads / options.value_heads;
  const ops::PackedLayout& layout = context.input.layout;
  auto* cache = cache_in<GatedDeltaCache>(context);
  return output.forward(cache == nullptr ? gated_delta(in, layout, part)
                                         : cache->extend(in, layout, part, context.places, context.slots),
                        region.leave);
}

}  // namespace weft::nn
