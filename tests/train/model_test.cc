// The whole model and its training step, against what transformers computed: see
// tests/data/make_reference.py.
#include <array>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <set>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/runtime.h"
#include "weft/nn/models/pretrained.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/named_arrays.h"
#include "weft/tests/support/tensors.h"
#include "weft/train/data/reader.h"
#include "weft/train/evaluate.h"
#include "weft/train/generate.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

namespace weft::test {
namespace {

using testing::HasSubstr;
using train::Batch;
using train::ModelSource;
using train::PackedRows;
using train::StepResult;
using train::Trainer;
using train::TrainerOptions;
using Model = std::shared_ptr<nn::LanguageModel>;

Batch whole(const PackedRows& rows) {
  std::vector<int64_t> all(rows.size());
  std::iota(all.begin(), all.end(), 0);
  return rows.batch(all);
}

struct Reference {
  explicit Reference(const std::string& name = "qwen3_moe")
      : source(ModelSource::open(test_data(name))),
        expected(nn::Json::read(source.folder / "expected.json")) {}

  [[nodiscard]] PackedRows rows(int64_t seq = 80) const {
    const train::Tokenizer tokenizer(source.config->vocabulary);
    train::CorpusReader reader(tokenizer, {.vocabulary = source.config->vocabulary});
    return {reader.read(std::array{source.folder / "batch.jsonl"}), seq};
  }

  [[nodiscard]] Arrays gradients() const { return read_arrays(source.folder / "gradients.safetensors"); }

  ModelSource source;
  nn::Json expected;
};

/// The recipe of the reference's five steps.
TrainerOptions plain_options() {
  return {.rule = optim::with_masters(optim::adamw({.beta2 = 0.95F, .weight_decay = 0})),
          .routers = {.balance_weight = 0}};
}

struct Differentiated {
  StepResult result;
  Arrays gradients;
};

Differentiated differentiate(const Model& model, const Batch& batch,
                             const TrainerOptions& options = plain_options()) {
  const StepResult result = Trainer(*model, options).compute_gradients(batch).wait();
  return {result, take_gradients(*model)};
}

void expect_five_steps(const Reference& reference, const nn::Placement& placement, double loss_error,
                       double norm_error) {
  const Model model = reference.source.load(placement);
  Trainer trainer(*model, plain_options());
  const Batch batch = whole(reference.rows());
  for (const nn::Json& step : reference.expected["steps"].items()) {
    const StepResult result = trainer.step(batch, 1e-3).wait();
    EXPECT_NEAR(result.loss / step["loss"].number(), 1, loss_error);
    EXPECT_NEAR(result.gradient_norm / step["grad_norm"].number(), 1, norm_error);
  }
}

void expect_agreement_in_f32(const Reference& reference, Device device) {
  const Model model = reference.source.load({device, f32});
  const train::Evaluation evaluation = train::evaluate(*model, reference.rows(), /*micro_batch=*/8);
  EXPECT_EQ(evaluation.targets, reference.expected["tokens"].integer());
  EXPECT_NEAR(evaluation.loss / reference.expected["loss"].number(), 1, kF32Error);
  expect_each_close(differentiate(model, whole(reference.rows())).gradients, reference.gradients(),
                    kF32Error);
  expect_five_steps(reference, {device, f32}, kF32Error, 5 * kF32Error);
}

TEST_P(EveryBackend, ModelAgreesWithTransformersInF32) { expect_agreement_in_f32(Reference(), device()); }

// No size is a multiple of 4. The head is not tied, routing weights are not renormalized, and the batch
// holds the padding token.
TEST_P(EveryBackend, ModelOfOddSizesAgreesWithTransformers) {
  expect_agreement_in_f32(Reference("qwen3_moe_odd"), device());
}

// Rounding flips the choice of about one token in 40 at each of two layers. The loss and the norm are sums
// over all tokens, so they move little. The families' tests bound each gradient, with the choices replayed.
TEST_P(EveryBackend, StepsInBf16FollowTransformers) {
  expect_five_steps(Reference(), {device(), bf16}, /*loss_error=*/0.02, /*norm_error=*/0.05);
}

// When every token takes every expert no choice can flip, and only rounding is left.
TEST_P(EveryBackend, Bf16GradientsAreWithinRoundingWhereNoChoiceCanFlip) {
  Reference reference;
  reference.source.set_field("num_experts_per_tok", "8");
  const Model model = reference.source.load({device(), bf16});
  const Model exact = reference.source.config->build({Device::cpu(), f32});
  nn::fill_parameters(*exact, [&](const std::string& name, const Tensor& out, int64_t /*offset*/) {
    out.upload(Array(nn::parameters_of(*model)({name})).to(Device::cpu()).to_bytes());
  });
  const Batch batch = whole(reference.rows());
  const TrainerOptions options{.routers = {.balance_weight = 0.5}};
  expect_each_close(differentiate(model, batch, options).gradients,
                    differentiate(exact, batch, options).gradients, kBf16Error);
}

TEST_P(EveryBackend, MicroBatchesChangeNoResult) {
  // The rows differ in their tokens and their targets, so a mean of means would show.
  const Reference reference;
  const Batch batch = whole(reference.rows(/*seq=*/50));
  ASSERT_EQ(batch.row_count(), 4);
  const Model model = reference.source.load({device(), f32});
  const Differentiated at_once = differentiate(model, batch, {.routers = {.balance_weight = 0.5}});
  const Differentiated in_parts =
      differentiate(model, batch, {.routers = {.balance_weight = 0.5}, .micro_batch = 3});
  EXPECT_NEAR(in_parts.result.loss / at_once.result.loss, 1, kF32Error);
  EXPECT_NEAR(in_parts.result.routers.balance_loss.value() / at_once.result.routers.balance_loss.value(), 1,
              kF32Error);
  expect_each_close(in_parts.gradients, at_once.gradients, kF32Error);
}

TEST_P(EveryBackend, RerunsAreBitIdenticalAndTheSeedChoosesTheWeights) {
  Reference reference;
  const Batch batch = reference.rows().batch(std::array<int64_t, 1>{0});
  reference.source.folder.clear();
  const auto trained = [&](uint64_t seed) {
    const Model model = reference.source.load({device(), bf16}, seed);
    Trainer trainer(*model, {});
    for (int step = 0; step < 2; ++step) trainer.step(batch, 1e-2);
    return weights_of(*model);
  };
  const Arrays first = trained(5);
  expect_each_close(trained(5), first, 0);
  EXPECT_NE(weights_of(*reference.source.load({device(), bf16}, 6)).at("model.embed_tokens.weight").values,
            weights_of(*reference.source.load({device(), bf16}, 5)).at("model.embed_tokens.weight").values);
}

// This is where the kernels that moe-1.3b really uses are compiled, and checked for spills.
TEST_P(EveryBackend, ALayerOfTheLargePresetTakesAStep) {
  if (!device().is_cuda()) GTEST_SKIP() << "these widths are for GPUs";
  ModelSource source = ModelSource::open("moe-1.3b");
  source.set_field("num_hidden_layers", "1");
  source.set_field("vocab_size", "1024");
  train::Corpus corpus;
  std::vector<int32_t> ids(64);
  std::iota(ids.begin(), ids.end(), 0);
  corpus.add(ids);
  const Model model = source.load({device(), bf16});
  Trainer trainer(*model, {});
  const Batch batch = whole(PackedRows(corpus, 64));
  const StepResult first = trainer.step(batch, 1e-3).wait();
  EXPECT_NEAR(first.loss, std::log(1024), 1);
  EXPECT_LT(trainer.step(batch, 1e-3).wait().loss, first.loss - 1);
}

// What follows does not depend on the back end.

nn::Placement on_cpu() { return {Device::cpu(), f32}; }

TEST(Model, PackedDocumentsDoNotSeeEachOther) {
  train::Corpus corpus;
  corpus.add(std::array{5, 6, 7});
  corpus.add(std::array{8, 9});
  const PackedRows together(corpus, 5);
  const PackedRows apart(corpus, 3);
  ASSERT_EQ(together.size(), 1);
  ASSERT_EQ(apart.size(), 2);
  EXPECT_THAT(train::MicroBatch(whole(together), 0, 1, Device::cpu()).layout.positions(),
              IsExactly(Array({5}, {0, 1, 2, 0, 1})));
  const Model model = Reference().source.load(on_cpu());
  const train::Evaluation packed = train::evaluate(*model, together, 1);
  EXPECT_EQ(packed.targets, 3);
  EXPECT_NEAR(packed.loss / train::evaluate(*model, apart, 1).loss, 1, kF32Error);
}

TEST(Model, AZeroTiedTableGivesTheLossOfItsVocabularyAndABalanceOfOne) {
  const Reference reference;
  const Model model = reference.source.load(on_cpu());
  ops::fill(model->head_weight().value(), 0);
  const StepResult result =
      differentiate(model, whole(reference.rows()), {.routers = {.balance_weight = 0.5}}).result;
  EXPECT_NEAR(result.loss, std::log(101), 1e-4);
  EXPECT_NEAR(result.routers.balance_loss.value(), 1, 1e-5);
}

TEST(Model, ListsTheAuxiliaryLossesThatHaveAWeightByName) {
  const Reference reference;
  const Model model = reference.source.load(on_cpu());
  ops::fill(model->head_weight().value(), 0);
  const auto losses_with = [&](const train::RouterOptions& routers) {
    return differentiate(model, whole(reference.rows()), {.routers = routers}).result.auxiliary_losses;
  };
  const auto balance = testing::FieldsAre("aux_loss", testing::DoubleNear(1, 1e-5));
  // All eight logits of a router are 0.
  const auto z = testing::FieldsAre("z_loss", testing::DoubleNear(std::log(8) * std::log(8), 1e-4));
  EXPECT_THAT(losses_with({.balance_weight = 0.5, .z_weight = 2}), testing::ElementsAre(balance, z));
  EXPECT_THAT(losses_with({.balance_weight = 0, .z_weight = 2}), testing::ElementsAre(z));
}

TEST(Model, TheBalanceLossHasTheGradientOfItsValueTimesItsWeight) {
  const Reference reference;
  const Model model = reference.source.load(on_cpu());
  // With no target the balance loss is alone. Scaling the last router changes none of the choices.
  Batch batch = whole(reference.rows());
  std::ranges::fill(batch.labels, train::kIgnored);
  const TrainerOptions options{.routers = {.balance_weight = 0.25}};
  const Tensor router = nn::parameters_of(*model)({"blocks.1.mixture.router"});
  const Array weights = router;
  const Differentiated at_one = differentiate(model, batch, options);
  const auto balance_at = [&](double factor) {
    router.upload((factor * weights).to(Device::cpu()).to_bytes());
    return differentiate(model, batch, options).result.routers.balance_loss.value();
  };
  const double slope = (balance_at(1.02) - balance_at(0.98)) / 0.04;
  EXPECT_EQ(at_one.result.loss, 0);
  EXPECT_NEAR(inner(at_one.gradients.at("model.layers.1.mlp.gate.weight"), weights) / (0.25 * slope), 1,
              2e-3);
}

TEST(Model, NewWeightsHaveTheConfigsDeviationAndNoTwoAreAlike) {
  const ModelSource source = ModelSource::open("moe-tiny");
  const Arrays weights = weights_of(*source.load(on_cpu()));
  double count = 0;
  std::set<double> first_values;
  for (const auto& [name, weight] : weights) {
    const auto size = static_cast<double>(weight.values.size());
    count += size;
    if (weight.shape.size() == 1) {
      EXPECT_THAT(weight.values, testing::Each(1)) << name;
    } else {
      // Five standard errors.
      EXPECT_NEAR(std::sqrt(inner(weight, weight) / size) / 0.02, 1, 5 / std::sqrt(2 * size)) << name;
      EXPECT_TRUE(first_values.insert(weight.values[0]).second) << name;
    }
  }
  EXPECT_EQ(count, source.config->parameter_count());
}

TEST(Generate, CutsATextThatOutgrowsItsContextAndStopsAtAnEndToken) {
  const Model model = Reference().source.load(on_cpu());
  const auto continued = [&](const std::vector<int32_t>& text, train::GenerationOptions options) {
    std::vector<int32_t> added;
    options.sampling.temperature = 0;
    train::generate(*model, text, options, [&](int32_t id) { added.push_back(id); });
    return added;
  };
  // Each token is the one that a fresh start from the tokens in view gives.
  std::vector<int32_t> text{9, 40, 17, 23, 88, 5, 61};
  const std::vector<int32_t> added = continued(text, {.max_tokens = 6, .context = 6});
  ASSERT_EQ(added.size(), 6);
  for (auto token = added.begin(); const int in_view : {6, 3, 4, 5, 6, 3}) {
    EXPECT_EQ(continued({text.end() - in_view, text.end()}, {.max_tokens = 1}), std::vector{*token});
    text.push_back(*token++);
  }
  EXPECT_THAT(continued({40, 17, 23, 88, 5, 61}, {.end_tokens = {added[0]}}), testing::IsEmpty());
}

Batch random_rows(int64_t rows, int64_t seq, int64_t vocabulary) {
  const std::vector<int64_t> ids =
      random_integers({rows * seq + 1}, vocabulary, Seed{3}, Device::cpu()).to_integers();
  train::Corpus corpus;
  corpus.add(std::vector<int32_t>(ids.begin(), ids.end()));
  return whole(PackedRows(corpus, seq));
}

/// The CPU, with little memory.
class SmallRuntime : public jit::Runtime {
 public:
  explicit SmallRuntime(size_t bytes) { info_.memory_bytes = bytes; }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  jit::CachingAllocator& allocator() override { return allocator_; }
  jit::Queue& default_queue() override { return jit::cpu_runtime().default_queue(); }
  jit::Queue& new_queue() override { return jit::cpu_runtime().new_queue(); }
  std::unique_ptr<jit::Executable> compile(const ir::Kernel& kernel) override {
    return jit::cpu_runtime().compile(kernel);
  }

 private:
  DeviceInfo info_ = Device::cpu().info();
  jit::CachingAllocator allocator_{
      info_, [](size_t bytes) { return std::aligned_alloc(jit::CachingAllocator::kAlignment, bytes); },
      [](void* block) { std::free(block); }};
};

TEST(Memory, AStepThatDoesNotFitStartsAgainWithASmallerMicroBatch) {
  static SmallRuntime& small = *new SmallRuntime(6 << 20);
  const ModelSource source = Reference().source;
  const Batch batch = random_rows(16, 64, 101);
  const Model model = source.load({Device(small), f32});
  EXPECT_THAT(message_of<OutOfMemoryError>([&] { differentiate(model, batch, {}); }),
              HasSubstr("of 6.0 MiB"));
  expect_each_close(differentiate(model, batch, {.shrink_micro_batch = true}).gradients,
                    differentiate(source.load(on_cpu()), batch, {}).gradients, kF32Error);
}

}  // namespace
}  // namespace weft::test
