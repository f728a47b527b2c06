// What transformers cannot tell of the hybrid model: its base variant, the indexer's loss, masks and packing.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "weft/distributed/losses.h"
#include "weft/nn/adapt/adapt.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/models/decoder.h"
#include "weft/nn/models/pretrained.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/hybrid_reference.h"
#include "weft/tests/ops/reference.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/ranks.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

namespace weft::test::hybrid {
namespace {

using testing::HasSubstr;
using Arrays = std::map<std::string, Array>;
using Model = std::unique_ptr<nn::LanguageModel>;

/// Of a value that has passed through every operator of three layers.
constexpr double kError = 256 * 0x1p-24;
/// About 256 roundings, whose errors add as a random walk.
constexpr double kBf16Error = 16 * 0x1p-8;

nn::Json small_config() { return nn::Json::read(test_data("hybrid-v1/config.json")); }

/// New weights, all shaken so that none is 0 or 1, and the gains matter.
Model shaken(const nn::Json& json, const nn::Placement& placement = {Device::interpreter(), f32}) {
  const Device device = placement.device;
  const auto config = nn::read_config(json);
  Model model = config->build(placement);
  nn::fill_parameters(*model, nn::random_weights(config->weights(), 1));
  uint32_t seed = 0;
  model->map_parameters([&](const std::string& /*name*/, const nn::Parameter& parameter) {
    const Array value = parameter.value();
    return parameter.with_value(
        (value + 0.2 * Array(randn(value.shape, Seed{++seed}, device))).to(device, placement.dtype));
  });
  return model;
}

Numbers some_ids(int64_t count) {
  return random_integers({count}, 11, Seed{5}, Device::interpreter()).to_integers();
}

nn::BackboneOutput run(nn::LanguageModel& model, const Numbers& ids, const Text& text, bool warmup = false,
                       nn::UnitRunner&& runner = {}) {
  const ops::Tokens tokens = text.on(model.device());
  return model.hidden_states({integers(ids, model.device()), tokens.layout, tokens.valid, warmup, true},
                             runner);
}

Array part(const Array& x, int64_t begin, int64_t end) {
  return x.to(Device::interpreter()).slice(0, begin, end);
}

const nn::CompressedAttentionShape& attention_shape(const nn::ModelConfig& config, int layer) {
  return std::get<nn::CompressedAttentionShape>(
      dynamic_cast<const nn::DecoderConfig&>(config).each_layer[layer].mixer);
}

/// Notes the queries and keys that each indexer multiplies, as the model has rounded them.
class IndexerWatcher : public nn::UnitRunner {
 public:
  IndexerWatcher(const nn::LanguageModel& model, const Text& text, Arrays& operands)
      : model_(&dynamic_cast<const nn::Decoder&>(model)),
        tokens_(text.on(model.device())),
        operands_(&operands) {}

  Variables run(const nn::Unit& unit, const Variables& inputs, const Body& body) override {
    if (unit.kind == nn::Unit::Kind::layer) note(next_layer_++, inputs[0]);
    return body(inputs);
  }

 private:
  void note(int number, const nn::Variable& streams) const {
    const nn::DecoderLayer& block = model_->layers[number];
    const auto& attention = dynamic_cast<const nn::CompressedAttention&>(*block.mixer);
    if (!attention.indexer) return;
    const nn::Tape::Pause pause;
    nn::Variable x;
    static_cast<void>(block.mixer_connection->around(
        {streams}, [&](const nn::Variable& normalized) { return x = normalized; }));
    const nn::CompressedAttentionShape& layer = attention_shape(model_->config(), number);
    const nn::IndexerVariables index = attention.indexer->forward(
        x.value(),
        nn::rms_norm(attention.latent.forward(x), {}, attention.latent_norm, layer.norm_epsilon).out.value(),
        {.tokens = tokens_,
         .entries = ops::find_entries(tokens_, layer.compression.value()),
         .indexer_rope_table = layer.indexer_rope.table(tokens_.layout.longest(), model_->device())});
    const std::string name = "blocks." + std::to_string(number) + ".attention.indexer.";
    operands_->emplace(name + "q", index.values().q);
    operands_->emplace(name + "keys", index.keys.value());
  }

  const nn::Decoder* model_;
  ops::Tokens tokens_;
  Arrays* operands_;
  int next_layer_ = 0;
};

/// The base variant of tests/data/hybrid-v1/config.json, from its definition.
struct PlainModel {
  Arrays weights;
  Numbers ids;
  Text text;
  bool warmup;
  /// Of the last pass.
  Array indexer_losses = Array::filled({0});

  /// Values that the next pass takes in place of its own. Later passes add the same differences.
  Arrays pins;
  Arrays shifts;

  Array pinned(const std::string& name, const Array& x) {
    if (!pins.contains(name)) return x;
    return x + shifts.try_emplace(name, pins.at(name) + -1 * x).first->second;
  }

  [[nodiscard]] const Array& at(const std::string& name) const { return weights.at(name); }

  /// Each group of x's columns is mapped by its own rows.
  [[nodiscard]] Array map(const Array& x, const std::string& name, int64_t groups = 1) const {
    const Array& w = at(name);
    Array y = Array::filled({x.size(0), w.size(0)});
    for (int64_t t = 0; t < x.size(0); ++t) {
      for (int64_t row = 0; row < w.size(0); ++row) {
        const double* in = &x.values[(t * groups + row * groups / w.size(0)) * w.size(1)];
        y(t, row) = std::inner_product(in, in + w.size(1), &w.values[row * w.size(1)], 0.0);
      }
    }
    return y;
  }

  static Array in_heads(const Array& x, int64_t heads) {
    return {{x.size(0), heads, x.size(1) / heads}, x.values};
  }

  [[nodiscard]] Array masked(Array x) const {
    for (const int64_t t : text.hidden) std::fill_n(&x(t, 0), x.size(1), 0);
    return x;
  }

  [[nodiscard]] Array entries(const Array& x, const std::string& name, const ops::Compression& how,
                              double theta) const {
    const Array pooled = compress(map(x, name + "values.weight"), map(x, name + "gates.weight"),
                                  at(name + "position_bias"), text, how);
    return rope(rms(pooled, at(name + "norm")), entry_positions(text, how.ratio), 4, theta);
  }

  Array attention(const Array& x, const std::string& name, bool sparse) {
    const double theta = sparse ? 100 : 1000;
    const ops::Compression how{sparse ? 2 : 5, sparse};
    Numbers positions = text.positions();
    const Array latent = rms(map(x, name + "latent.weight"), at(name + "latent_norm"));
    const Array q = rope(rms(in_heads(map(latent, name + "queries.weight"), 2)), positions, 4, theta);
    Array table = rope(rms(map(x, name + "keys.weight"), at(name + "key_norm")), positions, 4, theta);
    const Array compressed = entries(x, name + "compressor.", how, theta);
    table.values.insert(table.values.end(), compressed.values.begin(), compressed.values.end());
    table.shape[0] += compressed.size(0);

    Choices choices = visible(text, how);
    std::optional<Array> scores;
    if (sparse) {
      const Array queries = rope(in_heads(map(latent, name + "indexer.queries.weight"), 8), positions, 4, 30);
      const Array keys = entries(x, name + "indexer.compressor.", how, 30);
      scores = index_scores(pinned(name + "indexer.q", queries), pinned(name + "indexer.keys", keys),
                            map(x, name + "indexer.head_weights.weight"));
      if (!warmup) choices = best(*scores, choices, 3);
    }
    const auto sink = weights.contains(name + "sink") ? std::optional(at(name + "sink")) : std::nullopt;
    const Attended attended = attend(q, table, sink, text, 4, choices);
    if (scores) indexer_losses = indexer_losses + indexer_loss(*scores, attended.masses, text, choices);
    for (int64_t& position : positions) position = -position;
    const Array heads = rope(attended.out, positions, 4, theta);
    return map(map(heads, name + "groups", 2), name + "output.weight");
  }

  [[nodiscard]] Array feed_forward(const Array& x, const std::string& name) const {
    const Array both = in_heads(map(x, name + "gate_up.weight"), 2);
    Array inner = Array::filled({x.size(0), both.size(2)});
    for (int64_t t = 0; t < x.size(0); ++t) {
      for (int64_t i = 0; i < both.size(2); ++i)
        inner(t, i) = reference::swiglu(both(t, 0, i), both(t, 1, i));
    }
    return map(inner, name + "down.weight");
  }

  Array hidden_states() {
    constexpr int64_t kStreams = 3;
    indexer_losses = Array::filled({std::ssize(text.boundaries) - 1});
    const int64_t width = at("embedding").size(1);
    Array x = Array::filled({text.size(), kStreams, width});
    for (int64_t t = 0; t < text.size(); ++t) {
      for (int64_t i = 0; i < kStreams && text.shows(t); ++i)
        std::copy_n(&at("embedding").values[ids[t] * width], width, &x(t, i, 0));
    }
    for (const int layer : {0, 1, 2}) {
      const std::string block = "blocks." + std::to_string(layer) + ".";
      for (const std::string branch : {"attention", "feed_forward"}) {
        const std::string name = block + branch;
        const Connection c = connect(x, at(name + "_connection.projection"), at(name + "_connection.bias"),
                                     at(name + "_connection.gains"), {});
        const Array in = rms(c.merged, at(name + "_norm"));
        x = mix(x,
                masked(branch == "attention" ? attention(in, name + ".", layer != 1)
                                             : feed_forward(in, block + "dense.")),
                c);
      }
    }
    Array mean = Array::filled({text.size(), width});
    for (int64_t i = 0; i < std::ssize(x.values); ++i)
      mean(i / width / kStreams, i % width) += x.values[i] / kStreams;
    return rms(mean, at("final_norm"));
  }
};

void expect_plain_model(const nn::Json& config, const Text& text, bool warmup,
                        const nn::Placement& placement = {Device::interpreter(), f32}) {
  const Model model = shaken(config, placement);
  const double error = placement.dtype == f32 ? kError : kBf16Error;
  PlainModel plain{{}, some_ids(text.size()), text, warmup};
  model->for_each_parameter(
      [&](const std::string& name, nn::Parameter& p) { plain.weights.emplace(name, p.value()); });
  nn::Tape tape;
  Arrays operands;
  const nn::BackboneOutput output =
      run(*model, plain.ids, text, warmup, IndexerWatcher(*model, text, operands));
  EXPECT_THAT(output.hidden.value(), IsClose(plain.hidden_states(), error));
  EXPECT_THAT(output.indexer_loss.value(), IsClose(plain.indexer_losses, error));

  if (placement.dtype != f32) {
    // Rounding moves a few of the indexer's products across the kink of their ReLU, where the slope jumps. So
    // the slopes are taken at the model's own operands.
    plain.pins = operands;
    plain.hidden_states();
  }

  const Tensor dhidden = randn(output.hidden.value().shape(), Seed{1}, model->device(), placement.dtype);
  const Tensor dlosses = randn(output.indexer_loss.value().shape(), Seed{2}, model->device());
  output.hidden.gradient().add_shared(dhidden);
  output.indexer_loss.gradient().add_shared(dlosses);
  tape.backward();
  model->for_each_parameter([&](const std::string& name, nn::Parameter& parameter) {
    const bool in_indexer = name.find(".indexer.") != std::string::npos;
    if (name == "head") return;
    SCOPED_TRACE(name);
    // The indexer learns from its loss alone, and nothing else learns from that.
    const auto loss = [&](const Array& value) {
      PlainModel changed = plain;
      changed.weights.at(name) = value;
      const Array hidden = changed.hidden_states();
      return in_indexer ? inner(changed.indexer_losses, dlosses) : inner(hidden, dhidden);
    };
    expect_slope(parameter.gradient().value(), loss, parameter.value(), error);
  });
}

TEST(HybridModel, MatchesItsDefinitionWithMasksAndPacking) {
  expect_plain_model(small_config(), {{0, 1, 1, 17, 23}, {3, 7, 8, 9, 10, 17}}, /*warmup=*/false);
}

TEST(HybridModel, MatchesItsDefinitionInWarmUpAndWithoutASink) {
  expect_plain_model(small_config().with("attention_sink", "false"), {{0, 12}, {}}, /*warmup=*/true);
}

TEST_P(EveryBackend, HybridModelMatchesItsDefinitionInBf16) {
  if (!is_gpu(GetParam()) && GetParam() != Backend::interpreter) GTEST_SKIP() << "bf16 is for GPUs";
  // In warm-up there is no choice of entries that rounding could flip.
  expect_plain_model(small_config(), {{0, 14, 20}, {3}}, /*warmup=*/true, {device(), bf16});
}

TEST(HybridModel, ALaterTokenNeverChangesAnEarlierOutput) {
  for (const nn::Json& config : {small_config(), nn::Json::read(test_data("deepseek_v4/config.json"))}) {
    const Model model = nn::read_config(config)->build({Device::interpreter(), f32});
    nn::fill_parameters(*model, nn::random_weights(model->config().weights(), 1));
    const Numbers ids = some_ids(21);
    const Array before = run(*model, ids, {{0, 21}, {}}).hidden.value();
    // The last token of a block, and the first of one.
    for (const int64_t first : {15, 16}) {
      Numbers changed = ids;
      for (int64_t t = first; t < 21; ++t) changed[t] = (ids[t] + 1) % 11;
      const Tensor after = run(*model, changed, {{0, 21}, {}}).hidden.value();
      EXPECT_THAT(after.slice(0, 0, first), IsExactly(part(before, 0, first)));
      EXPECT_NE(part(after, first, first + 1).values, part(before, first, first + 1).values);
    }
  }
}

TEST(HybridModel, PackedDocumentsEqualSeparateOnes) {
  const Model model = shaken(small_config());
  const Text text{{0, 7, 8, 25}, {}};
  const Numbers ids = some_ids(text.size());
  const nn::BackboneOutput packed = run(*model, ids, text);
  for (int64_t number = 0; number < 3; ++number) {
    const int64_t begin = text.boundaries[number];
    const int64_t end = text.boundaries[number + 1];
    const nn::BackboneOutput alone =
        run(*model, {ids.begin() + begin, ids.begin() + end}, {{0, end - begin}, {}});
    EXPECT_THAT(packed.hidden.value().slice(0, begin, end), IsClose(alone.hidden.value(), kError));
    EXPECT_THAT(packed.indexer_loss.value().slice(0, number, number + 1),
                IsClose(alone.indexer_loss.value(), kError));
  }
}

/// The loss and the whole gradients of two entry points: the causal one, and the indexer's loss as an
/// objective.
Arrays sharded_results(const distributed::Communicator& world, const Numbers& ids, const Text& text,
                       bool packed) {
  const Model model = shaken(small_config().with("tie_word_embeddings", "true"));
  const distributed::ShardedBackbone sharded(*model, distributed::Mesh(world, {}));
  const Device device = model->device();
  const ops::Tokens on = text.on(device);
  const Shape shape =
      packed ? Shape{text.size()} : Shape{std::ssize(text.boundaries) - 1, text.boundaries[1]};
  const Tensor tokens = integers(ids, device).reshape(shape);
  Numbers labels = ids;
  for (const int64_t t : text.hidden) labels[t] = -100;
  const distributed::ForwardOptions forward{.valid = on.valid.defined() ? on.valid.reshape(shape) : Tensor()};
  const distributed::CausalOptions causal{forward, {.label_smoothing = 0.1F}};
  const distributed::Objective objective = [&](const distributed::ObjectiveInput& in) {
    const Shape& documents = in.indexer_loss.value().shape();
    return distributed::ObjectiveTerms{in.indexer_loss, Array::filled(documents, 1).to(device),
                                       Array::filled(documents, 1).to(device, boolean)};
  };

  Arrays results;
  for (const bool is_causal : {true, false}) {
    nn::Tape tape;
    const Tensor targets = integers(labels, device).reshape(shape);
    const distributed::Loss loss =
        is_causal ? (packed ? forward_packed_causal(sharded, tokens, targets, on.layout, causal)
                            : forward_causal(sharded, tokens, targets, causal))
                  : (packed ? forward_packed_objective(sharded, tokens, on.layout, objective, {forward})
                            : forward_objective(sharded, tokens, objective, {forward}));
    tape.backward();
    results.emplace(is_causal ? "cross entropy" : "indexer loss", Array({}, {loss.value()}));
  }
  sharded.finish_gradients();
  for (const distributed::Shard& shard : sharded.shards())
    results.emplace(shard.name, sharded.whole(shard, shard.parameter.gradient().value()));
  return results;
}

TEST(HybridModel, RanksWithNothingValidOrNothingToCompressChangeNoResult) {
  // Rank 0 has two real documents, rank 1 only hidden tokens, and rank 2 documents of one token.
  const Numbers ids = some_ids(26);
  const Arrays expected =
      sharded_results({}, ids, {{0, 10, 20, 24, 25, 26}, {20, 21, 22, 23}}, /*packed=*/true);
  const std::vector<Text> texts{{{0, 10, 20}, {}}, {{0, 4}, {0, 1, 2, 3}}, {{0, 1, 2}, {}}};
  const Numbers firsts{0, 20, 24, 26};
  for (const bool packed : {false, true}) {
    on_ranks(3, [&](const distributed::Communicator& world) {
      const int rank = world.rank();
      const Numbers own(ids.begin() + firsts[rank], ids.begin() + firsts[rank + 1]);
      for (const auto& [name, got] : sharded_results(world, own, texts[rank], packed))
        EXPECT_THAT(got.to(Device::interpreter()), IsClose(expected.at(name), kError)) << name;
    });
  }
}

TEST(HybridModel, TheTrainerWeighsTheIndexerLossAlikeOnEveryMeshAndEndsItsWarmUp) {
  train::Batch batch = train::random_batch(2, 12, 11, 1);
  batch.documents = {0, 3, 12, 24};
  const auto step = [&](const distributed::Communicator& world, const train::TrainerOptions& options,
                        int64_t steps_done) {
    const Model model = shaken(small_config());
    const distributed::ShardedBackbone sharded(*model, distributed::Mesh(world, {}));
    const train::StepResult result =
        train::Trainer(sharded, options).compute_gradients(batch, steps_done).wait();
    const distributed::Shard& shard = *std::ranges::find(
        sharded.shards(), "blocks.0.attention.indexer.queries.weight", &distributed::Shard::name);
    return std::pair(result, sharded.whole(shard, shard.parameter.gradient().value()));
  };
  const auto expected = step({}, {}, 0);
  const Array losses =
      run(*shaken(small_config()), {batch.ids.begin(), batch.ids.end()}, {batch.documents, {}})
          .indexer_loss.value();
  EXPECT_NEAR(expected.first.indexer_loss.value(), inner(losses, {{3}, {3, 9, 12}}) / 24, kError);

  const train::TrainerOptions options{
      .indexer = {.weight = 2, .warmup_steps = 4}, .micro_batch = 1, .recompute = true};
  EXPECT_GT(std::abs(step({}, options, 3).first.loss - expected.first.loss), 1e-4);
  // One of three ranks has no row.
  for (const int ranks : {1, 3}) {
    on_ranks(ranks, [&](const distributed::Communicator& world) {
      const auto [result, gradient] = step(world, options, 4);
      EXPECT_NEAR(result.loss, expected.first.loss, kError);
      EXPECT_NEAR(result.indexer_loss.value(), expected.first.indexer_loss.value(), kError);
      EXPECT_THAT(gradient, IsClose(2 * Array(expected.second), kError));
    });
  }
  const Model deepseek =
      train::ModelSource::open(test_data("deepseek_v4")).load({Device::interpreter(), f32});
  EXPECT_THAT(message_of<ValueError>([&] { const train::Trainer trainer(*deepseek, options); }),
              HasSubstr("no indexer loss"));
}

TEST(HybridModel, AdaptersOnAttentionAndATiedHeadAreAllThatLearns) {
  const auto plain = nn::read_config(small_config().with("tie_word_embeddings", "true"));
  const nn::Adaptation adaptation{.lora = nn::LoraOptions{.rank = 2},
                                  .targets = nn::lora_targets(*plain, {"attention", "head"})};
  const Model model = shaken(nn::readapted(*plain, adaptation)->source);
  train::Trainer(*model, {}).compute_gradients(train::random_batch(1, 6, 11, 1));
  const std::vector<nn::Parameter> learning = model->trainable_parameters();
  // Two factors for each of four projections in three layers, and for the head.
  EXPECT_EQ(learning.size(), 2 * (4 * 3 + 1));
  for (const nn::Parameter& factor : learning)
    EXPECT_GT(inner(factor.gradient().value(), factor.gradient().value()), 0);
}

TEST(HybridModel, NewConnectionsAreNearAPlainResidual) {
  train::ModelSource source = train::ModelSource::open("hybrid-tiny");
  for (const char* field : {"num_hidden_layers", "vocab_size", "intermediate_size", "o_lora_rank"})
    source.set_field(field, "1");
  source.set_field("q_lora_rank", "16");
  const Model model = source.load({Device::interpreter(), f32});
  const nn::WeightProvider value_of = nn::parameters_of(*model);
  const double pre = -std::log(3);
  EXPECT_THAT(
      value_of({"blocks.0.attention_connection.bias"}),
      IsClose({{24}, {pre, pre, pre, pre, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2}},
              tolerance(f32)));
  EXPECT_THAT(value_of({"blocks.0.attention_connection.gains"}),
              IsClose(Array::filled({3}, 0.01), tolerance(f32)));
  const Array projection = value_of({"blocks.0.attention.latent.weight"});
  EXPECT_NEAR(std::ranges::max(projection.values), 1 / std::sqrt(128), 1e-3);
}

TEST(HybridModel, ReadsAStoredModelOfVersion1) {
  const Model stored = train::ModelSource::open(test_data("hybrid-v1")).load({Device::interpreter(), f32});
  PlainModel plain{{}, some_ids(9), {{0, 9}, {}}, false};
  stored->for_each_parameter(
      [&](const std::string& name, nn::Parameter& p) { plain.weights.emplace(name, p.value()); });
  EXPECT_THAT(run(*stored, plain.ids, plain.text).hidden.value(), IsClose(plain.hidden_states(), kError));
}

TEST(HybridModel, ReadsDeepseeksOwnConfigAsTransformersDoes) {
  const auto config = nn::read_config(nn::Json::parse(
      R"({"model_type": "deepseek_v4", "num_hidden_layers": 3, "compress_ratios": [0, 4, 128, 0], "num_hash_layers": 1,
          "qk_rope_head_dim": 32, "rope_scaling": {"type": "yarn", "factor": 16, "original_max_position_embeddings": 4096}})",
      "config.json"));
  const std::array layers{attention_shape(*config, 0), attention_shape(*config, 1),
                          attention_shape(*config, 2)};
  const auto hashed = [&](int layer) {
    const auto& shapes = dynamic_cast<const nn::DecoderConfig&>(*config).each_layer[layer];
    return std::get<nn::MixtureShape>(shapes.feed_forward).hashed_vocabulary > 0;
  };
  EXPECT_FALSE(layers[0].compression);
  EXPECT_EQ(layers[1].indexer.value().top_k, 512);
  EXPECT_EQ(layers[2].compression.value().ratio, 128);
  EXPECT_TRUE(hashed(0) && !hashed(1));
  EXPECT_EQ(layers[0].rope.frequencies, ops::rope_frequencies(32, 10000));
  EXPECT_FLOAT_EQ(layers[1].rope.frequencies.back(), ops::rope_frequencies(32, 160000).back() / 16);
  EXPECT_EQ(layers[1].rope.magnitude, 1);
}

TEST(HybridModel, RefusesAConfigByTheFieldsName) {
  for (const auto& [field, value] :
       std::map<std::string, std::string>{{"qk_rope_head_dim", "3"},
                                          {"head_dim", "513"},
                                          {"hc_mult", "9"},
                                          {"o_groups", "3"},
                                          {"layer_types", R"(["full_attention", 1, 2])"},
                                          {"rope_theta", "[100]"},
                                          {"index_rope_theta", "1"},
                                          {"num_key_value_heads", "2"},
                                          {"weft_format_version", "2"}}) {
    const nn::Json config = small_config().with(field, value);
    EXPECT_THAT(message_of<FileError>([&] { nn::read_config(config); }), HasSubstr(field));
  }
}

}  // namespace
}  // namespace weft::test::hybrid
