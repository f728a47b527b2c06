#include "weft/jit/tune/tuner.h"

#include <array>
#include <cmath>
#include <map>

#include "weft/dsl/error.h"
#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/launch.h"
#include "weft/jit/tune/result_table.h"
#include "weft/jit/tune/results.h"
#include "weft/nn/io/files.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/embedding/embedding.h"
#include "weft/ops/matmul/matmul.h"
#include "weft/ops/moe/fused_experts.h"
#include "weft/ops/norm/rms_norm.h"
#include "weft/ops/quant/codec.h"
#include "weft/ops/quant/packed_matmul.h"
#include "weft/ops/rope/rope.h"
#include "weft/tests/jit/environment.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;
using Outcome = tune::Trial::Outcome;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;

/// Explores, with an empty cache of its own.
struct Exploring {
  EmptyCache cache;
  std::vector<tune::Report> reports;
  tune::Scope scope{
      {tune::Mode::explore, 0, [this](const tune::Report& report) { reports.push_back(report); }}};
};

void increment(InOut x, Out total, Scalar step, int64_t extent) {
  for (auto [row, column] : tiles(x.size(0), 1, x.size(1), extent)) {
    x.store({row, column}, x.load({row, column}, {1, extent}) + step);
    total.atomic_add_at({}, sum(x.inside({row, column}, {1, extent})));
  }
}

TEST_P(EveryBackend, TrialsLeaveTheCallersDataAlone) {
  const Exploring exploring;
  const Tensor x = Tensor::zeros({25, 6}, f32, device()).slice(1, 1, 5).transposed();
  const Tensor total = Tensor::zeros({}, i32, device());
  tune::run({.name = "increment", .outputs = {x, total}}, std::vector<int64_t>{8, 16, 32, 64},
            [](int64_t extent, const tune::Tensors& to) { launch(increment, to[0], to[1], 1.0F, extent); });
  EXPECT_THAT(x, IsExactly(Array::filled({4, 25}, 1)));
  EXPECT_THAT(total, IsExactly(Array::filled({}, 100)));
  ASSERT_EQ(exploring.reports.size(), 1);
  EXPECT_THAT(exploring.reports[0].trials, testing::Each(Field(&tune::Trial::outcome, Outcome::timed)));
}

/// Configuration 0 is right, 1 is right but for rounding, 2 does not fit, and the others are wrong.
void run_mixed(int64_t count, std::vector<int>& calls) {
  const Device device = Device::cpu();
  tune::run({"mixed", {7}, {count}, {}, {Tensor::zeros({1, 8}, f32, device), Tensor::zeros({}, i32, device)}},
            std::vector{0, 1, 2, 3, 4, 5}, [&](int config, const tune::Tensors& to) {
              calls.push_back(config);
              if (config == 2) throw ResourceError("too large");
              const std::array steps{1.0F, 1.00001F, 0.0F, 1.01F, std::nanf(""), 1.0F};
              launch(increment, to[0], config == 5 ? Tensor::zeros({}, i32, device) : to[1], steps.at(config),
                     8);
            });
}

TEST(Tuner, NeverChoosesWhatDisagreesOrDoesNotFit) {
  const Exploring exploring;
  std::vector<int> calls;
  run_mixed(1, calls);
  std::vector<Outcome> outcomes;
  for (const tune::Trial& trial : exploring.reports.at(0).trials) outcomes.push_back(trial.outcome);
  EXPECT_THAT(outcomes, ElementsAre(Outcome::timed, Outcome::timed, Outcome::does_not_fit, Outcome::disagrees,
                                    Outcome::disagrees, Outcome::disagrees));
  EXPECT_LE(calls.back(), 1);
}

TEST(Tuner, TunesOnceForEachBucketOfCounts) {
  const Exploring exploring;
  std::vector<int> calls;
  for (int64_t count = 1025; count <= 2049; ++count) run_mixed(count, calls);
  ASSERT_EQ(exploring.reports.size(), 2);
  EXPECT_EQ(exploring.reports[0].key, "mixed [7] up to [2048] f32:1 i32:-1");
  EXPECT_THAT(jit::load_records(), testing::SizeIs(2));
}

TEST(Tuner, ModesDecideWhetherAStoredWinnerIsUsed) {
  const Exploring exploring;
  const auto chosen = [](tune::Mode mode, int64_t count) {
    const tune::Scope scope({.mode = mode});
    std::vector<int> calls;
    run_mixed(count, calls);
    return calls;
  };
  chosen(tune::Mode::explore, 1);
  tune::Result result = tune::results().at(0);
  result.configuration = "1";
  tune::ResultTable::instance().store(result);
  EXPECT_THAT(chosen(tune::Mode::cache_only, 1), ElementsAre(1));
  EXPECT_THAT(chosen(tune::Mode::explore, 1), ElementsAre(1));
  EXPECT_THAT(chosen(tune::Mode::off, 1), ElementsAre(0));
  EXPECT_THAT(chosen(tune::Mode::cache_only, 2), ElementsAre(0));
  result.configuration = "one that no longer exists";
  tune::ResultTable::instance().store(result);
  EXPECT_THAT(chosen(tune::Mode::cache_only, 1), ElementsAre(0));
}

TEST(Tuner, RanksThatAdoptOneRanksResultsChooseAlikeAndExploreNoMore) {
  const Exploring exploring;
  std::vector<int> calls;
  run_mixed(1, calls);
  tune::Result result = tune::results().at(0);
  result.configuration = "1";
  tune::ResultTable::instance().store(result);
  const std::string of_first_rank = tune::export_results();
  result.configuration = "0";
  tune::ResultTable::instance().store(result);
  run_mixed(2, calls);

  tune::adopt_results(of_first_rank);
  calls.clear();
  for (const int64_t count : {1, 2, 4}) run_mixed(count, calls);
  EXPECT_THAT(calls, ElementsAre(1, 0, 0));
  EXPECT_THAT(tune::results(), testing::SizeIs(1));
  EXPECT_THAT(jit::load_records(), testing::SizeIs(2));
}

TEST(Tuner, WhatATrialKeepsForLaterCallsHoldsItsValues) {
  const Exploring exploring;
  const Device device = Device::cpu();
  std::map<int64_t, Tensor> ones;
  const auto operate = [&](int64_t extent, const tune::Tensors& to) {
    if (!ones.contains(extent)) {
      const Tensor made = Tensor::zeros({1, 4}, f32, device);
      launch(increment, made, Tensor::zeros({}, i32, device), 1.0F, extent);
      ones[extent] = made;
    }
    to[0].upload(ones[extent].to_bytes());
  };
  tune::run({.name = "keeps", .outputs = {Tensor::zeros({1, 4}, f32, device), Tensor()}},
            std::vector<int64_t>{1, 2}, operate);
  EXPECT_THAT(ones.at(2), IsExactly(Array::filled({1, 4}, 1)));
  EXPECT_EQ(exploring.reports.at(0).trials.at(1).outcome, Outcome::timed);
}

TEST(Tuner, AnExportKeepsAnyTextAndIsImportedWholeOrNotAtAll) {
  const EmptyCache cache;
  const tune::Result awkward{" größe\tgpu", "line\nbreak \\n \"quoted\"", "end "};
  tune::ResultTable::instance().store(awkward);
  const std::string text = tune::export_results();
  tune::clear_cache();
  const auto refusal = [](const std::string& content) {
    return message_of<ValueError>([&] { tune::import_results(content, "f"); });
  };
  EXPECT_THAT(refusal(text.substr(0, text.size() - 5)), HasSubstr("cut short"));
  EXPECT_THAT(refusal("weft tuning results, version 1\na\tb\tc\nnonsense\nend"), HasSubstr("f, line 3"));
  EXPECT_THAT(refusal("weft tuning results, version 2\nend"), HasSubstr("newer Weft"));
  EXPECT_THAT(refusal("{}"), HasSubstr("does not start with"));
  EXPECT_THAT(tune::results(), testing::IsEmpty());
  EXPECT_EQ(tune::import_results("\xEF\xBB\xBF\r\n" + text), 1);
  EXPECT_THAT(tune::results(), ElementsAre(awkward));
}

TEST(Tuner, AnImportIgnoresSpacesAroundItsFields) {
  const EmptyCache cache;
  tune::import_results("\tweft tuning results, version 1\r\n\ta b \t c\td \t\r\n\tend");
  EXPECT_THAT(tune::results(), ElementsAre(tune::Result{"a b", "c", "d"}));
}

TEST(Tuner, SaysWhenThereIsNoFolderToStoreAResultIn) {
  const EmptyCache cache;
  const ScopedVariable folder("WEFT_CACHE_DIR", nullptr);
  const ScopedVariable base("XDG_CACHE_HOME", nullptr);
  const ScopedVariable home("HOME", nullptr);
  tune::import_results("weft tuning results, version 1\na\tb\tc\nend");
  EXPECT_THAT(tune::cache_problem(), HasSubstr("there is no cache folder"));
}

struct Nameless {
  friend std::string to_string(const Nameless& /*configuration*/) { return ""; }
};

TEST(Tuner, RefusesAConfigurationThatAnExportCouldNotHold) {
  const Exploring exploring;
  const auto run = [] {
    tune::run({.name = "op", .outputs = {scalar(0, Device::cpu())}}, std::vector<Nameless>(2),
              [](Nameless /*configuration*/, const tune::Tensors& /*to*/) {});
  };
  EXPECT_EQ(message_of<ValueError>(run), "op: `to_string` gives no text for configuration 0");
}

TEST(Tuner, ReadsVersion1OfItsFormat) {
  const EmptyCache cache;
  tune::import_results(nn::read_text(test_data("results-v1.tuning")));
  EXPECT_EQ(tune::ResultTable::instance().find("A GPU (sm_90a, 132)",
                                               "matmul [1024] up to [16384, 1024] bf16:1 bf16:0 bf16:1"),
            "128x256x64 stages=4 band=8 slice=64 warps=8 persistent");
}

TEST(Tuner, TheCacheKeepsToItsLimitAndClearsOnlyItsOwnFiles) {
  const EmptyCache cache;
  const ScopedVariable limit("WEFT_CACHE_MIB", "1");
  nn::write_text(cache.folder / "notes.txt", "mine");
  tune::ResultTable::instance().store({"device", "key", "configuration"});
  for (const char* key : {"a", "b", "c", "d", "e"})
    jit::load_or_build(key, [] { return std::string(300'000, 'x'); });
  EXPECT_EQ(tune::cache_summary().compiled_kernels, 3);
  EXPECT_THAT(jit::load_records(), testing::SizeIs(1));
  tune::clear_cache();
  EXPECT_EQ(tune::cache_summary().bytes, 0);
  EXPECT_THAT(jit::load_records(), testing::IsEmpty());
  EXPECT_EQ(nn::read_text(cache.folder / "notes.txt"), "mine");
}

void expect_no_dissent(const std::vector<tune::Report>& reports, size_t count) {
  EXPECT_EQ(reports.size(), count);
  for (const tune::Report& report : reports) {
    for (const tune::Trial& trial : report.trials)
      EXPECT_NE(trial.outcome, Outcome::disagrees) << report.key << ": " << trial.configuration;
  }
}

TEST_P(EveryBackend, EveryCandidateOfTheOperatorsAgreesWithItsReference) {
  if (GetParam() != Backend::cpu && GetParam() != Backend::cuda)
    GTEST_SKIP() << "only defaults are held to no spills";
  const Exploring exploring;
  const DType dtype = device().is_cuda() ? bf16 : f32;
  const auto values = [&](const Shape& shape, uint32_t seed) {
    return randn(shape, Seed{seed}, device(), dtype, 0.3F);
  };
  const Tensor x = values({300, 136}, 1);
  ops::matmul(x, values({264, 136}, 2).transposed());

  const ops::ExpertWeights weights{values({3, 144, 136}, 3), values({3, 136, 72}, 4)};
  const ops::DispatchPlan plan = ops::plan_dispatch(random_integers({300, 2}, 3, Seed{5}, device()), 3);
  const Tensor routing = randn({300, 2}, Seed{6}, device());
  const Tensor kept = ops::fused_experts(x, weights, plan, routing).preactivations;
  ops::fused_experts_backward(x, x, weights, plan, routing, kept, {},
                              {Tensor::zeros(weights.down.shape(), f32, device()), true});

  const ops::PackedLayout layout({0, 170, 300}, device());
  const auto heads = [&](uint32_t seed) {
    return ops::Qkv{values({300, 2, 64}, seed), values({300, 1, 64}, seed + 1),
                    values({300, 1, 64}, seed + 2)};
  };
  const ops::Qkv in = heads(7);
  ops::attention_backward(in.q, in, ops::attention(in, layout, {.scale = 1}), layout, heads(10),
                          {.scale = 1});

  const Tensor gain = values({136}, 13);
  ops::rms_norm_backward(x, ops::rms_norm(x, gain, 1e-6F, x).sum, gain, 1e-6F,
                         {Tensor::zeros({136}, f32, device()), true});
  ops::embedding(x, layout.positions());
  const ops::Rotation rotation{ops::rope_table(ops::rope_frequencies(64, 1e4), 300, device()),
                               layout.positions()};
  const Tensor head_gain = values({64}, 14);
  ops::norm_rope_backward(ops::rope(in.q, rotation), ops::norm_rope(in.q, head_gain, 1e-6F, rotation),
                          head_gain, 1e-6F, rotation, heads(15).q, {});

  expect_no_dissent(exploring.reports, 17);
}

TEST_P(EveryBackend, EveryCandidateOfThePackedProductsAgreesWithItsReference) {
  if (GetParam() != Backend::cuda) GTEST_SKIP() << "only a GPU has a choice";
  const Exploring exploring;
  const Tensor weights = randn({2, 256, 384}, Seed{1}, device());
  for (const ops::PackedWeights& packed : {ops::encode_nf4(weights), ops::encode_awq(weights)}) {
    // The candidates depend on a typical expert's rows.
    for (const int64_t rows : {7, 60, 300}) {
      const ops::RowGroups groups(integers({0, rows / 3, rows}, device()), rows);
      const Tensor x = randn({rows, 384}, Seed{2}, device(), bf16);
      ops::packed_matmul_backward(ops::packed_matmul(x, packed, groups), packed, groups);
    }
  }
  expect_no_dissent(exploring.reports, 12);
}

}  // namespace
}  // namespace weft::test
