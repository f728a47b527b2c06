// No activation is reordered. Whatever the order of a projection's outputs, each kind among them is a view
// [T,groups,width], with one group for each key head or one in all, and the operators read and write those.
#include "weft/nn/functions/gated_delta.h"

#include <vector>

#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions/heads.h"
#include "weft/ops/check.h"
#include "weft/ops/delta/convolution.h"
#include "weft/ops/delta/decode.h"
#include "weft/ops/delta/gates.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

constexpr ops::DeltaRuleOptions kUnitKeys{.normalize_qk = true};

/// Views of the activations, or of their gradients.
class DeltaViews {
 public:
  /// Channels that one convolution covers. They are numbered by kind.
  struct Section {
    int64_t begin;
    int64_t end;
  };

  explicit DeltaViews(const GatedDeltaOptions& options)
      : options_(options), groups_(options.order == DeltaOrder::by_key_head ? options.key_heads : 1) {}

  [[nodiscard]] std::vector<Section> sections() const {
    const int64_t keys = options_.key_width();
    if (groups_ == 1) return {{0, options_.convolved_width()}};
    return {{0, keys}, {keys, 2 * keys}, {2 * keys, options_.convolved_width()}};
  }
  /// [T,groups,width] of the projection.
  [[nodiscard]] Tensor projected(const Tensor& qkvz, Section section) const {
    return by_head(qkvz, groups_).slice(2, section.begin / groups_, section.end / groups_);
  }
  /// A tensor whose `dimension` has the convolved channels by kind, with [groups,width] in its place.
  [[nodiscard]] Tensor channels(const Tensor& all, int dimension, Section section) const {
    Shape shape = all.shape();
    shape[dimension] = (section.end - section.begin) / groups_;
    shape.insert(shape.begin() + dimension, groups_);
    return all.slice(dimension, section.begin, section.end).reshape(shape);
  }
  /// [groups,width,taps] of the convolution's weight.
  [[nodiscard]] Tensor taps(const Tensor& weight, Section section) const {
    return channels(weight.select(1, 0), 0, section);
  }

  [[nodiscard]] ops::GateLogits logits(const Tensor& ba) const {
    const int64_t heads = options_.value_heads / groups_;
    return {by_head(ba, groups_).slice(2, 0, heads), by_head(ba, groups_).slice(2, heads, 2 * heads)};
  }
  [[nodiscard]] ops::DeltaRuleInputs rule_inputs(const Tensor& convolved,
                                                 const ops::DeltaGates& gates) const {
    const int64_t keys = options_.key_width();
    return {by_head(convolved.slice(1, 0, keys), options_.key_heads),
            by_head(convolved.slice(1, keys, 2 * keys), options_.key_heads),
            by_head(convolved.slice(1, 2 * keys, convolved.size(1)), options_.value_heads), gates.log_decay,
            gates.beta};
  }
  /// [T,groups,n,value_size]
  [[nodiscard]] Tensor grouped_values(const Tensor& values) const {
    return values.reshape({values.size(0), groups_, options_.value_heads / groups_, options_.value_size});
  }
  [[nodiscard]] Tensor output_gate(const Tensor& qkvz) const {
    return grouped_values(projected(qkvz, {options_.convolved_width(), qkvz.size(1)}));
  }

 private:
  GatedDeltaOptions options_;
  int64_t groups_;
};

/// One forward pass, and what its backward pass reads. The caller runs the two steps that generation does in
/// its own way: it fills `convolved`, and then sets `mixed`.
struct DeltaPass {
  DeltaPass(const GatedDeltaInputs& in, const GatedDeltaOptions& options)
      : in(in), options(options), views(options) {
    const Tensor& qkvz = in.qkvz.value();
    ops::Check check("gated_delta");
    check.floats("qkvz", qkvz, {ops::Check::kAny, options.convolved_width() + options.value_width()});
    check.tensor("ba", in.ba.value(), {qkvz.size(0), 2 * options.value_heads}, qkvz.dtype());
    check.floats("convolution", in.convolution.value(), {options.convolved_width(), 1, ops::Check::kAny});
    convolved = Tensor::empty({qkvz.size(0), options.convolved_width()}, qkvz.dtype(), qkvz.device());
    gates = ops::delta_gates(views.logits(in.ba.value()), decay_weights());
  }

  [[nodiscard]] ops::DecayWeights decay_weights() const {
    return {in.log_rate.value(), in.step_bias.value()};
  }
  [[nodiscard]] ops::DeltaRuleInputs rule_inputs() const { return views.rule_inputs(convolved, gates); }

  [[nodiscard]] Tensor output() const {
    return ops::gated_rms_norm(views.grouped_values(mixed), views.output_gate(in.qkvz.value()),
                               in.norm.value(), options.norm_epsilon)
        .reshape({mixed.size(0), options.value_width()});
  }

  void backward(const Tensor& dout, const ops::PackedLayout& layout) const {
    const Tensor& qkvz = in.qkvz.value();
    const Tensor dqkvz = Tensor::empty_like(qkvz);
    const Tensor dmixed = ops::gated_rms_norm_backward(
        views.grouped_values(dout), views.grouped_values(mixed), views.output_gate(qkvz), in.norm.value(),
        options.norm_epsilon, views.output_gate(dqkvz), in.norm.gradient().destination());

    const Tensor dconvolved = Tensor::empty_like(convolved);
    const ops::DeltaGates dgates{Tensor::empty_like(gates.log_decay), Tensor::empty_like(gates.beta)};
    ops::gated_delta_rule_backward(dmixed.reshape(mixed.shape()), rule_inputs(), layout,
                                   views.rule_inputs(dconvolved, dgates), kUnitKeys);

    const Tensor dba = Tensor::empty_like(in.ba.value());
    ops::delta_gates_backward(dgates, views.logits(in.ba.value()), decay_weights(), views.logits(dba),
                              in.log_rate.gradient().destination(), in.step_bias.gradient().destination());
    const ops::Destination dtaps = in.convolution.gradient().destination();
    for (const DeltaViews::Section section : views.sections()) {
      ops::causal_convolution_backward(
          views.channels(dconvolved, 1, section), views.projected(qkvz, section),
          views.taps(in.convolution.value(), section), layout, views.projected(dqkvz, section),
          {dtaps.wanted() ? views.taps(dtaps.tensor, section) : Tensor(), dtaps.accumulate});
    }
    in.qkvz.gradient().add(dqkvz);
    in.ba.gradient().add(dba);
  }

  GatedDeltaInputs in;
  GatedDeltaOptions options;
  DeltaViews views;
  ops::DeltaGates gates;
  Tensor convolved;  ///< [T, convolved width]
  Tensor mixed;      ///< [T,value_heads,value_size]
};

}  // namespace

Variable gated_delta(const GatedDeltaInputs& in, const ops::PackedLayout& layout,
                     const GatedDeltaOptions& options) {
  DeltaPass pass(in, options);
  const DeltaViews& views = pass.views;
  for (const DeltaViews::Section section : views.sections()) {
    ops::causal_convolution(views.projected(in.qkvz.value(), section),
                            views.taps(in.convolution.value(), section), layout,
                            views.channels(pass.convolved, 1, section));
  }
  pass.mixed = ops::gated_delta_rule(pass.rule_inputs(), layout, kUnitKeys);
  const Tensor out = pass.output();
  if (!Tape::tracks(in.qkvz, in.ba, in.convolution, in.log_rate, in.step_bias, in.norm)) return Variable(out);
  return Tape::record(out, [pass, layout](const Tensor& dout) { pass.backward(dout, layout); });
}

GatedDeltaCache::GatedDeltaCache(const GatedDeltaCache& other) {
  if (!other.states_.defined()) return;
  history_ = Tensor::empty_like(other.history_);
  states_ = Tensor::empty_like(other.states_);
  ops::copy(other.history_, history_);
  ops::copy(other.states_, states_);
}

Variable GatedDeltaCache::extend(const GatedDeltaInputs& in, const ops::PackedLayout& layout,
                                 const GatedDeltaOptions& options, const ops::CachePlaces& places,
                                 int64_t slots) {
  DeltaPass pass(in, options);
  const DeltaViews& views = pass.views;
  const Tensor& qkvz = in.qkvz.value();
  const Tensor& weight = in.convolution.value();
  if (!states_.defined()) {
    history_ = Tensor::empty({slots, weight.size(2), weight.size(0)}, qkvz.dtype(), qkvz.device());
    states_ =
        Tensor::empty({slots, options.value_heads, options.value_size, options.key_size}, f32, qkvz.device());
  }
  for (const DeltaViews::Section section : views.sections()) {
    ops::decode_convolution(views.projected(qkvz, section), views.taps(weight, section), layout,
                            views.channels(history_, 2, section), places,
                            views.channels(pass.convolved, 1, section));
  }
  pass.mixed = ops::decode_delta_rule(pass.rule_inputs(), layout, states_, places, kUnitKeys);
  return Variable(pass.output());
}

}  // namespace weft::nn
