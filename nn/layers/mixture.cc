#include "weft/nn/layers/mixture.h"

#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions.h"
#include "weft/nn/functions/experts.h"
#include "weft/nn/math.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/hybrid/hashed_experts.h"

namespace weft::nn {
namespace {

/// Each row of x [T,H] times its element of `factors` [T,1].
Variable scale_rows(const Variable& x, const Variable& factors) {
  const Tensor spread = factors.value().broadcast(x.value().shape());
  if (!Tape::tracks(factors)) return multiply(x, Variable(spread));
  return multiply(x, Tape::record(spread, [dfactors = factors.gradient()](const Tensor& dspread) {
                    ops::sum_leading(dspread.transposed().unsqueeze(2), dfactors.destination());
                  }));
}

}  // namespace

Mixture::Mixture(const MixtureShape& shape, const ParameterFactory& factory)
    : shape(shape),
      router(factory.matrix({shape.experts, shape.hidden}, Role::router)),
      experts(shape.experts, shape.hidden, shape.expert_width, factory) {
  experts.activation = shape.activation;
  if (shape.has_biases) {
    router_bias = factory.bias({shape.experts});
    experts.gate_up_bias = factory.bias_of(experts.gate_up);
    down_bias = factory.bias({shape.experts, shape.hidden});
  }
  if (shape.has_expert_scales) expert_scales = factory.norm(shape.experts);
  const Device device = factory.placement.device;
  if (shape.has_selection_bias) {
    selection_bias = Parameter::buffer(Tensor::unbacked({shape.experts}, f32, device))
                         .with_spec({Role::bias, all_equal_to(0)});
  }
  if (shape.hashed_vocabulary > 0) {
    const Tensor table = Tensor::unbacked({shape.hashed_vocabulary, shape.routing.top_k}, i64, device);
    const auto round_robin = [experts = shape.experts](int64_t i) {
      return static_cast<double>(i % experts);
    };
    expert_table = Parameter(table, /*trainable=*/false).with_spec({Role::table, computed(round_robin)});
  }
  if (shape.shared_width > 0)
    shared.emplace(
        MlpShape{.hidden = shape.hidden, .width = shape.shared_width, .activation = shape.activation},
        factory);
  if (shape.has_shared_gate) shared_gate = factory.matrix({1, shape.hidden});
}

void Mixture::members(const Visitor& visit) {
  visit("router", router);
  if (shape.has_biases) visit("router_bias", router_bias);
  if (shape.has_expert_scales) visit("expert_scales", expert_scales);
  if (shape.has_selection_bias) visit("selection_bias", selection_bias);
  visit("experts", experts);
  if (shape.has_biases) visit("down_bias", down_bias);
  if (shared) visit("shared", *shared);
  if (shape.has_shared_gate) visit("shared_gate", shared_gate);
}

void Mixture::visit_in_layer(const Visitor& visit) {
  visit("mixture", *this);
  // Checkpoints name the table as a member of the layer.
  if (shape.hashed_vocabulary > 0) visit("expert_table", expert_table);
}

std::optional<RouterInfo> Mixture::router_info() {
  return RouterInfo{shape.experts, shape.has_selection_bias ? &selection_bias : nullptr};
}

Variable Mixture::forward(const Variable& x, const Variable& router_input, LayerContext& context) const {
  Routed routed = choose(router_input, context.input);
  if (shape.has_expert_scales) routed = scale_experts(routed, expert_scales);
  const Routed inside{routed.ids, region.enter(routed.weights)};
  Variable out = region.leave(experts.forward(region.enter(x), inside));
  if (shape.has_biases) out = add(out, routed_bias(routed, down_bias));
  if (!shared) return out;
  const Variable common = shared->forward(x, context);
  return add(out, shape.has_shared_gate ? scale_rows(common, sigmoid(linear(x, shared_gate))) : common);
}

Routed Mixture::choose(const Variable& x, const BackboneInput& input) const {
  Variable logits = shape.has_f32_logits ? linear_in_f32(x, router) : linear(x, router);
  if (shape.has_biases) logits = add_bias(logits, router_bias);
  if (replayed_choices.defined())
    return route_to(replayed_choices, logits, shape.routing.weighting(), input.routers);
  if (shape.hashed_vocabulary == 0)
    return route(logits, shape.routing, input.routers, selection_bias.value());
  // No gradient can balance choices that the router did not make.
  RouterStatistics statistics = input.routers;
  statistics.balance = {};
  return route_to(ops::hashed_experts(expert_table.value(), input.ids), logits, shape.routing.weighting(),
                  statistics);
}

}  // namespace weft::nn
