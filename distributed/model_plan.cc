#include "weft/distributed/model_plan.h"

#include <absl/strings/str_cat.h>

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/distributed/parallel/expert_parallel.h"
#include "weft/distributed/parallel/vocabulary_parallel.h"
#include "weft/distributed/regions.h"
#include "weft/nn/models/decoder.h"

namespace weft::distributed {
namespace {

using nn::Parameter;
using nn::Variable;
using ShardingPlan = decltype(ShardingOptions::plan);
using Sections = std::vector<int64_t>;

template <class Layer>
void for_each_layer(nn::Module& model, const std::function<void(Layer&)>& visit) {
  model.for_each_module([&](const std::string& /*name*/, nn::Module& module) {
    if (auto* layer = dynamic_cast<Layer*>(&module)) visit(*layer);
  });
}

/// A layer's first products are divided by their outputs and its last by its inputs, so that nothing is
/// exchanged between them.
enum class Side : uint8_t { outputs, inputs };

class Planner {
 public:
  explicit Planner(const MeshShape& mesh) : mesh_(mesh) {}

  void divide_experts(nn::Mixture& mixture) {
    const int64_t experts = mixture.router.value().size(0);
    require(Axis::expert, experts, absl::StrCat("the ", experts, " experts of a layer"));
    mixture.experts.for_each_parameter([&](const std::string& name, const Parameter& parameter) {
      if (parameter.is_buffer()) return;
      if (parameter.value().rank() == 1)
        refuse(Axis::expert,
               absl::StrCat("the experts' ", name, ", whose blocks run from one expert into the next"));
      cut(parameter, 0, {experts}, Axis::expert);
    });
  }

  void divide_heads(nn::SelfAttention& attention) {
    const nn::AttentionOptions& options = attention.options;
    require(
        Axis::tensor, options.kv_heads,
        absl::StrCat("attention's ", options.heads, " heads with ", options.kv_heads, " key-value heads"));
    const int64_t kv_width = options.kv_heads * options.head_size;
    divide(attention.qkv, Side::outputs, {options.heads * options.head_size, kv_width, kv_width});
    divide(attention.output, Side::inputs, {options.heads * options.head_size});
  }

  void divide_width(nn::FeedForward& layer) {
    const int64_t width = layer.down.weight.value().size(1);
    require(Axis::tensor, width, absl::StrCat("a feed-forward layer's width of ", width));
    divide(layer.gate_up, Side::outputs, {width, width});
    divide(layer.down, Side::inputs, {width});
  }

  void divide_width(nn::RoutedExperts& experts, int64_t hidden, int64_t width) {
    require(Axis::tensor, width, absl::StrCat("the experts' width of ", width));
    experts.for_each_parameter([&](const std::string& name, const Parameter& parameter) {
      if (parameter.is_buffer()) return;
      const Side side = name.starts_with("down") ? Side::inputs : Side::outputs;
      if (is_adapter(name)) {
        divide_adapter(name, parameter, side);
      } else if (parameter.quantization() == "awq") {
        divide_awq(name, parameter, side, width);
      } else if (parameter.quantization() == "nf4") {
        divide_nf4(name, parameter, side, hidden, width);
      } else if (side == Side::outputs) {
        cut(parameter, 1, {width, width});
      } else {
        cut(parameter, 2, {width});
      }
    });
  }

  void divide_vocabulary(nn::Decoder& model) {
    for (const Parameter& table : {model.embedding, model.head}) {
      if (!planned_.contains(table.id())) cut(table, 0, {model.config().vocabulary});
    }
    model.for_each_parameter([&](const std::string& name, const Parameter& parameter) {
      // The adapter's other factor acts before the hidden states enter the divided head.
      if (name == "head_adapter.b") cut(parameter, 0, {model.config().vocabulary});
    });
  }

  [[nodiscard]] ShardingPlan plan() const {
    return [planned = planned_](const std::string& /*name*/, const Parameter& whole) {
      const auto found = planned.find(whole.id());
      return found != planned.end() ? found->second : Distribution{.fully_sharded = !whole.is_buffer()};
    };
  }

  [[noreturn]] void refuse(Axis axis, const std::string& what) const {
    throw ValueError(absl::StrCat(mesh_.size(axis), axis == Axis::tensor ? " tensor" : " expert",
                                  "-parallel ranks cannot divide ", what));
  }

 private:
  static bool is_adapter(std::string_view name) { return name.ends_with(".a") || name.ends_with(".b"); }

  void require(Axis axis, int64_t size, const std::string& what) const {
    if (size % mesh_.size(axis) != 0) refuse(axis, what);
  }

  void cut(const Parameter& parameter, int dimension, const Sections& sections, Axis axis = Axis::tensor) {
    planned_[parameter.id()].cuts.push_back(Cut::evenly(axis, mesh_.size(axis), dimension, sections));
  }

  void divide(nn::Linear& linear, Side side, const Sections& sections) {
    cut(linear.weight, side == Side::outputs ? 0 : 1, sections);
    if (side == Side::outputs && linear.bias.value().defined()) cut(linear.bias, 0, sections);
    linear.for_each_parameter([&](const std::string& name, const Parameter& parameter) {
      if (is_adapter(name)) divide_adapter(name, parameter, side);
    });
  }

  /// Of a [..., r, K] and b [..., N, r], one has the divided width. Each rank uses all of the other.
  void divide_adapter(std::string_view name, const Parameter& factor, Side side) {
    if (name.ends_with(".b") == (side == Side::outputs)) {
      const int dimension = factor.value().rank() - (side == Side::outputs ? 2 : 1);
      cut(factor, dimension, {factor.value().size(dimension)});
    } else {
      planned_[factor.id()].partial_gradient = true;
    }
  }

  /// Each is [E, K or its groups, N or its words].
  void divide_awq(const std::string& name, const Parameter& packed, Side side, int64_t width) {
    const int dimension = side == Side::outputs ? 2 : 1;
    const int64_t units = packed.value().size(dimension);
    require(Axis::tensor, units,
            absl::StrCat("the ", width, side == Side::outputs ? " outputs" : " inputs", " of the experts' ",
                         name, " without cutting an AWQ ", side == Side::outputs ? "word" : "group", " of ",
                         width / units));
    cut(packed, dimension, {units});
  }

  /// Each is [E, an expert's bytes or blocks], in row-major order.
  void divide_nf4(const std::string& name, const Parameter& packed, Side side, int64_t hidden,
                  int64_t width) {
    const Tensor& value = packed.value();
    const int64_t sections = side == Side::outputs ? 2 : hidden;
    if (value.rank() != 2 || value.size(1) % (sections * mesh_.tensors) != 0) {
      refuse(Axis::tensor, absl::StrCat("the experts' width of ", width, " without cutting an NF4 block: ",
                                        name, " has shape ", weft::to_string(value.shape())));
    }
    cut(packed, 1, Sections(sections, value.size(1) / sections));
  }

  MeshShape mesh_;
  std::map<nn::ParameterId, Distribution> planned_;
};

nn::Region region_of(const Communicator& group) {
  return {.enter = [group](const Variable& x) { return copy_to(x, group); },
          .leave = [group](const Variable& x) { return reduce_from(x, group); },
          .gather = [group](const Variable& x) { return gather_from(x, 1, group); },
          .scatter = [group](const Variable& x) { return scatter_to(x, 1, group); }};
}

ShardingPlan plan_model(nn::Backbone& model, const MeshShape& mesh) {
  Planner planner(mesh);
  if (mesh.experts > 1) {
    if (model.routers().empty()) planner.refuse(Axis::expert, "a model that has no routed experts");
    for_each_layer<nn::Mixture>(model, [&](nn::Mixture& layer) { planner.divide_experts(layer); });
  }
  if (mesh.tensors > 1) {
    auto* decoder = dynamic_cast<nn::Decoder*>(&model);
    if (decoder == nullptr) planner.refuse(Axis::tensor, "this kind of model; the other axes can");
    const nn::DecoderConfig& config = decoder->config();
    for_each_layer<nn::SelfAttention>(model, [&](nn::SelfAttention& layer) { planner.divide_heads(layer); });
    for_each_layer<nn::FeedForward>(model, [&](nn::FeedForward& layer) { planner.divide_width(layer); });
    for_each_layer<nn::RoutedExperts>(model, [&](nn::RoutedExperts& layer) {
      planner.divide_width(layer, config.hidden, config.expert_width);
    });
    planner.divide_vocabulary(*decoder);
  }
  return planner.plan();
}

void connect_layers(nn::Backbone& model, const Mesh& mesh) {
  if (mesh.shape().experts > 1) {
    for_each_layer<nn::Mixture>(model, [&](nn::Mixture& layer) {
      layer.experts.exchange = [experts = layer.router.value().size(0), group = mesh.group({Axis::expert})](
                                   const Variable& x, const nn::Routed& routed, const LocalExperts& local) {
        return expert_parallel(x, routed, experts, local, group);
      };
    });
  }
  if (mesh.shape().tensors > 1) {
    const Communicator group = mesh.group({Axis::tensor});
    const auto connect = [region = region_of(group)](auto& layer) { layer.region = region; };
    for_each_layer<nn::SelfAttention>(model, connect);
    for_each_layer<nn::FeedForward>(model, connect);
    for_each_layer<nn::Mixture>(model, connect);

    auto& decoder = dynamic_cast<nn::Decoder&>(model);
    const VocabularyParallel tables{decoder.config().vocabulary, group};
    decoder.look_up = std::bind_front(&VocabularyParallel::embedding, tables);
    decoder.head_loss = std::bind_front(&VocabularyParallel::cross_entropy, tables);
    decoder.log_probs = std::bind_front(&VocabularyParallel::token_log_probs, tables);
    decoder.head_logits = std::bind_front(&VocabularyParallel::logits, tables);
  }
}

}  // namespace

ShardedBackbone shard_model(nn::Backbone& model, const Mesh& mesh, const nn::WeightSource& source) {
  ShardedBackbone sharded(model, mesh, {.source = source, .plan = plan_model(model, mesh.shape())});
  connect_layers(model, mesh);
  return sharded;
}

}  // namespace weft::distributed
