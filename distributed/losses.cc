#include "weft/distributed/losses.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <cmath>
#include <exception>

#include "weft/distributed/scope.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/recompute.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/loss/targets.h"

namespace weft::distributed {
namespace {

using ops::Check;

Tensor flat(const Tensor& tensor) {
  return tensor.defined() ? ops::contiguous(tensor).reshape({tensor.elements()}) : tensor;
}

Tensor total_of(const Tensor& terms) {
  Tensor total = Tensor::empty({}, f32, terms.device());
  ops::sum_leading(flat(terms), {total});
  return total;
}

/// Checks what all entry points take.
void check_tokens(Check& check, const ShardedBackbone& model, const Tensor& tokens, const Shape& shape,
                  const ForwardOptions& options) {
  check.present("the model", model.backbone().head_weight().value());
  check.tensor("tokens", tokens, shape, i32);
  if (options.valid.defined()) check.tensor("valid", options.valid, tokens.shape(), boolean);
  if (options.window_scale.defined()) check.tensor("window_scale", options.window_scale, {}, f32);
  if (options.window_total && !std::isfinite(*options.window_total))
    throw ValueError(check.message(absl::StrCat("window_total is ", *options.window_total)));
}

ops::PackedLayout rows_as_documents(const Check& check, const Tensor& tokens) {
  if (tokens.elements() == 0)
    throw ShapeError(check.message("tokens has shape " + to_string(tokens.shape()) + ", needs at least one"));
  std::vector<int64_t> boundaries;
  for (int64_t row = 0; row <= tokens.size(0); ++row) boundaries.push_back(row * tokens.size(1));
  return {boundaries, tokens.device()};
}

/// What an objective asks of a model's indexers, beside what its `ForwardOptions` do.
struct IndexerUse {
  bool wants_loss = false;
  bool warms_up = false;
};

/// One forward pass, from the opening of its scope to its completion.
class Pass {
 public:
  Pass(const ShardedBackbone& model, const ForwardOptions& options)
      : model_(&model), options_(&options), scope_(model.mesh().world()), gathering_(model.gathering()) {}

  /// Runs the backbone, and then `head` with its output, inside the head's unit.
  void run(const Tensor& tokens, const ops::PackedLayout& layout, IndexerUse indexer,
           const std::function<void(const nn::BackboneOutput&)>& head) {
    nn::Backbone& backbone = model_->backbone();
    nn::Recompute recompute(*gathering_);
    nn::UnitRunner& runner = options_->recompute ? recompute : *gathering_;
    const bool warms_up = indexer.warms_up || options_->indexer_warmup;
    const bool wants_loss = indexer.wants_loss || options_->on_indexer_loss;
    const nn::BackboneOutput output = backbone.hidden_states({.ids = flat(tokens),
                                                              .layout = layout,
                                                              .valid = flat(options_->valid),
                                                              .indexer_warmup = warms_up,
                                                              .wants_indexer_loss = wants_loss,
                                                              .routers = options_->routers},
                                                             runner);
    runner.run(backbone.head_unit(), {output.hidden, output.indexer_loss}, [&](const auto& inputs) {
      if (options_->on_indexer_loss && inputs[1].value().defined()) options_->on_indexer_loss(inputs[1]);
      head({inputs[0], inputs[1]});
      return nn::UnitRunner::Variables();
    });
  }

  [[nodiscard]] Tensor global(const Tensor& local, const std::string& what) const {
    const Communicator& data = model_->mesh().data();
    if (data.size() == 1) return local;
    Tensor total = Tensor::empty({}, local.dtype(), local.device());
    data.all_reduce(local, total, what);
    return total;
  }

  /// From the window's total if there is one.
  [[nodiscard]] Tensor scale(const Tensor& own_total) const {
    if (options_->window_scale.defined()) return options_->window_scale;
    if (!options_->window_total) return ops::reciprocal_or_zero(own_total);
    const double total = *options_->window_total;
    return Tensor::from_floats(std::array{static_cast<float>(total == 0 ? 0 : 1 / total)}, {}, f32,
                               own_total.device());
  }

  void count(const Tensor& local_count) {
    loss.local_count = local_count;
    loss.global_count = global(local_count, "the count of targets");
  }

  /// Makes the scaled sum of `terms` the loss.
  void sum(const nn::Variable& terms) {
    loss.local_sum = total_of(terms.value());
    if (nn::Tape::tracks(terms)) terms.gradient().add_shared(loss.scale.broadcast(terms.value().shape()));
  }

  Loss complete() {
    try {
      scope_.complete(loss.local_sum);
      loss.global_sum = global(loss.local_sum, "the loss");
    } catch (const ProtocolError& error) {
      fail(error);
    } catch (const CollectiveError& error) {
      fail(error);
    }
    return loss;
  }

  Loss loss;

 private:
  [[noreturn]] static void fail(const Error& cause) {
    std::throw_with_nested(LossError(absl::StrCat("the loss could not be completed: ", cause.what())));
  }

  const ShardedBackbone* model_;
  const ForwardOptions* options_;
  CollectiveScope scope_;
  std::unique_ptr<nn::UnitRunner> gathering_;
};

Loss causal_loss(Check& check, const ShardedBackbone& model, const Tensor& tokens, const Tensor& labels,
                 const ops::PackedLayout& layout, const CausalOptions& options) {
  check.tensor("labels", labels, tokens.shape(), i32);
  const int64_t ignored = options.cross_entropy.ignore_index;
  const bool shifts = options.shift && layout.tokens() > 0;
  const Tensor targets = shifts ? ops::shift_labels(flat(labels), layout.positions(), ignored) : flat(labels);
  Pass pass(model, options.forward);
  pass.run(tokens, layout, IndexerUse{}, [&](const nn::BackboneOutput& output) {
    pass.count(ops::count_other_than(targets, ignored));
    pass.loss.scale = pass.scale(pass.loss.global_count);
    pass.loss.local_sum =
        model.backbone().head_cross_entropy(output.hidden, targets, pass.loss.scale, options.cross_entropy);
  });
  return pass.complete();
}

ObjectiveTerms checked_terms(const Objective& objective, const ObjectiveInput& input) {
  try {
    ObjectiveTerms terms = objective(input);
    Check check("its result");
    check.present("hidden", input.hidden.value());
    check.present("values", terms.values.value());
    const Shape& shape = terms.values.value().shape();
    check.tensor("values", terms.values.value(), shape, f32);
    check.tensor("normalizers", terms.normalizers, shape, f32);
    check.tensor("valid", terms.valid, shape, boolean);
    return terms;
  } catch (const std::exception& error) {
    std::throw_with_nested(ObjectiveError(absl::StrCat("the objective failed: ", error.what())));
  }
}

Loss objective_loss(const ShardedBackbone& model, const Tensor& tokens, const ops::PackedLayout& layout,
                    const Objective& objective, const ObjectiveOptions& options) {
  Pass pass(model, options.forward);
  pass.run(tokens, layout, {.wants_loss = true, .warms_up = options.indexer_warmup},
           [&](const nn::BackboneOutput& output) {
             const ObjectiveTerms terms =
                 checked_terms(objective, {output.hidden, output.indexer_loss, model.backbone()});
             pass.count(ops::count_other_than(terms.valid, 0));
             pass.loss.scale =
                 pass.scale(pass.global(total_of(terms.normalizers), "the objective's normalizers"));
             pass.sum(terms.values);
           });
  return pass.complete();
}

}  // namespace

double Loss::value() const {
  const double factor = scale.to_floats().front();
  return factor == 0 ? 0 : factor * global_sum.to_floats().front();
}

Loss forward_causal(const ShardedBackbone& model, const Tensor& tokens, const Tensor& labels,
                    const CausalOptions& options) {
  Check check("forward_causal");
  check_tokens(check, model, tokens, {Check::kAny, Check::kAny}, options.forward);
  return causal_loss(check, model, tokens, labels, rows_as_documents(check, tokens), options);
}

Loss forward_packed_causal(const ShardedBackbone& model, const Tensor& tokens, const Tensor& labels,
                           const ops::PackedLayout& layout, const CausalOptions& options) {
  Check check("forward_packed_causal");
  check_tokens(check, model, tokens, {layout.tokens()}, options.forward);
  return causal_loss(check, model, tokens, labels, layout, options);
}

Loss forward_packed_log_probs(const ShardedBackbone& model, const Tensor& tokens, const Tensor& targets,
                              const ops::PackedLayout& layout, const LogProbTerms& terms,
                              const ForwardOptions& options) {
  Check check("forward_packed_log_probs");
  check_tokens(check, model, tokens, {layout.tokens()}, options);
  check.tensor("targets", targets, tokens.shape(), i32);
  Pass pass(model, options);
  pass.run(tokens, layout, IndexerUse{}, [&](const nn::BackboneOutput& output) {
    pass.count(ops::count_other_than(targets, ops::CrossEntropyOptions().ignore_index));
    pass.loss.scale = pass.scale(pass.loss.global_count);
    const nn::Variable losses = terms(model.backbone().head_log_probs(output.hidden, targets));
    check.tensor("the loss's terms", losses.value(), losses.value().shape(), f32);
    pass.sum(losses);
  });
  return pass.complete();
}

Loss forward_objective(const ShardedBackbone& model, const Tensor& tokens, const Objective& objective,
                       const ObjectiveOptions& options) {
  Check check("forward_objective");
  check_tokens(check, model, tokens, {Check::kAny, Check::kAny}, options.forward);
  return objective_loss(model, tokens, rows_as_documents(check, tokens), objective, options);
}

Loss forward_packed_objective(const ShardedBackbone& model, const Tensor& tokens,
                              const ops::PackedLayout& layout, const Objective& objective,
                              const ObjectiveOptions& options) {
  Check check("forward_packed_objective");
  check_tokens(check, model, tokens, {layout.tokens()}, options.forward);
  return objective_loss(model, tokens, layout, objective, options);
}

}  // namespace weft::distributed
