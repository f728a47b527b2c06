#include "weft/nn/adapt/adapter.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "weft/nn/autograd/pass.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"
#include "weft/nn/layers/parameter_spec.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/dropout.h"

namespace weft::nn {
namespace {

Variable cast(const Variable& x, DType dtype) {
  if (x.value().dtype() == dtype) return x;
  const Tensor out = ops::cast(x.value(), dtype);
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(out, [dx = x.gradient()](const Tensor& dout) { dx.add_shared(dout); });
}

Variable dropout(const Variable& x, float rate, const Tensor& seed) {
  if (rate == 0) return x;
  const Tensor out = ops::dropout(x.value(), rate, seed);
  if (!Tape::tracks(x)) return Variable(out);
  return Tape::record(
      out, [rate, seed, dx = x.gradient()](const Tensor& dout) { dx.add(ops::dropout(dout, rate, seed)); });
}

Shape with_size(Shape shape, size_t from_last, int64_t size) {
  shape[shape.size() - from_last] = size;
  return shape;
}

void draw_seed(const Tensor& out, int64_t /*offset*/, uint64_t seed) {
  out.upload(std::as_bytes(std::span(&seed, out.elements())));
}

/// Of A [...,r,K] and B [...,N,r], one has the weight's tensor-parallel dimension. Each rank uses all of the
/// other. The factor starts at the weight's index `first` in its own dimension, and may span several
/// sections.
Parameter split_like(const ParameterSpec& weight, const Parameter& factor, int own_dimension, int64_t first) {
  ParameterSpec spec = factor.spec();
  spec.expert_split = weight.expert_split;
  if (const std::optional<Split>& split = weight.tensor_split) {
    spec.partial_gradient = split->dimension != own_dimension;
    if (!spec.partial_gradient) {
      spec.tensor_split = {own_dimension, {}, split->units};
      for (int64_t begin = 0; const int64_t section : split->sections) {
        if (begin >= first && begin < first + factor.value().size(own_dimension))
          spec.tensor_split->sections.push_back(section);
        begin += section;
      }
    }
  }
  return factor.with_spec(std::move(spec));
}

}  // namespace

Adapter::Adapter(std::string name, const Shape& shape, Start start, const LoraOptions& options,
                 const Placement& placement)
    : name(std::move(name)), start_(start), options_(options) {
  const ops::Check check("LoRA");
  check.positive("the rank", static_cast<double>(options.rank));
  check.within("the dropout", options.dropout, 0, std::nextafter(1.0F, 0.0F));
  check.within("the weights' rank", static_cast<double>(shape.size()), 2, 3);
  a = placement.declare(with_size(shape, 2, options.rank))
          .with_spec({Role::adapter, ParameterFactory::fan_in_uniform(shape.back())});
  b = placement.declare(with_size(shape, 1, options.rank)).with_spec({Role::adapter, all_equal_to(0)});
  if (options.dropout > 0)
    noise =
        Parameter::buffer(Tensor::unbacked({1}, i64, placement.device)).with_spec({Role::adapter, draw_seed});
}

void Adapter::members(const Visitor& visit) {
  visit("a", a);
  visit("b", b);
  if (noise.value().defined()) visit("noise", noise);
}

float Adapter::start_dropout() const {
  if (options_.dropout == 0 || !(Tape::recording() || pass_is(Pass::first))) return 0;
  // Recorded before the steps that draw the mask again, so it runs after them.
  if (Tape::recording()) Tape::record([seed = noise.value()] { ops::advance_seed(seed); });
  return static_cast<float>(options_.dropout);
}

void Adapter::join(Loras& adapters, int64_t outputs) const {
  adapters.add({.a = a.value(),
                .b = b.value(),
                .first_output = outputs * start_.before / start_.of,
                .scale = static_cast<float>(options_.factor()),
                .dropout = start_dropout(),
                .seed = noise.value()},
               a.gradient(), b.gradient());
}

Variable Adapter::reduce(const Variable& x) const {
  const Variable input = cast(dropout(x, start_dropout(), noise.value()), a.value().dtype());
  return scale(linear(input, a), static_cast<float>(options_.factor()));
}

Loras for_pass(const std::vector<Adapter>& adapters, int64_t outputs) {
  Loras all;
  for (const Adapter& adapter : adapters) adapter.join(all, outputs);
  return all;
}

std::vector<Adapter> adapters_for(const Parameter& weight, const Adaptation& adaptation) {
  const ParameterSpec& spec = weight.spec();
  if (!adaptation.lora || !spec.adapter_group) return {};
  const Tensor& value = weight.value();
  const int outputs = value.rank() - 2;
  std::vector<Adapter> adapters;
  int64_t first = 0;
  for (const auto& [part, rows] : spec.parts) {
    const Adapter::Start start{std::exchange(first, first + rows), value.size(outputs)};
    if (std::ranges::count(adaptation.targets, lora_target(*spec.adapter_group, part)) == 0) continue;
    Adapter& adapter = adapters.emplace_back(part, with_size(value.shape(), 2, rows), start, *adaptation.lora,
                                             Placement{value.device(), value.dtype()});
    adapter.a = split_like(spec, adapter.a, outputs + 1, 0);
    adapter.b = split_like(spec, adapter.b, outputs, start.before);
  }
  return adapters;
}

std::string lora_target(const std::string& group, const std::string& part) {
  return group.empty() ? part : group + "." + part;
}

void visit_adapters(const Visitor& visit, std::vector<Adapter>& adapters) {
  for (Adapter& adapter : adapters) visit(adapter.name + "_adapter", adapter);
}

}  // namespace weft::nn
