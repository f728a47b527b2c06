#include "weft/distributed/checkpoint.h"

#include <absl/strings/str_replace.h>

#include <array>
#include <filesystem>
#include <regex>

#include "weft/distributed/checkpoint/checksums.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/json.h"
#include "weft/optim/adam.h"
#include "weft/optim/master.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/ranks.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using distributed::Axis;
using distributed::Checkpoint;
using distributed::CheckpointFolder;
using distributed::Communicator;
using distributed::Cut;
using distributed::MeshShape;
using nn::Parameter;
using testing::ElementsAre;
using testing::HasSubstr;

/// `first`, `first` + 1, ...
Tensor counting(const Shape& shape, double first, DType dtype = f32) {
  Array array = Array::filled(shape);
  for (double& value : array.values) value = first++;
  return array.to(Device::cpu(), dtype);
}

/// One parameter of each kind, in sizes that few meshes divide.
struct Sampler : nn::Module {
  explicit Sampler(double first)
      : table(counting({7, 3}, first, bf16)),
        experts(counting({4, 2, 5}, first)),
        unused(counting({2}, first)),
        words(Parameter::quantized(counting({5}, first, u8), "nf4")),
        bias(Parameter::buffer(counting({4}, first))) {}

  void members(const nn::Visitor& visit) override {
    visit("table", table);
    visit("head", head);
    visit("experts", experts);
    visit("unused", unused);
    visit("words", words);
    visit("bias", bias);
  }

  Parameter table;
  Parameter head = table;
  Parameter experts;
  Parameter unused;
  Parameter words;
  Parameter bias;
};

distributed::ShardingOptions plan_for(const MeshShape& mesh) {
  return {.plan = [mesh](const std::string& name, const Parameter& whole) {
    distributed::Distribution plan{.fully_sharded = !whole.is_buffer()};
    if (name == "table") plan.cuts = {Cut::evenly(Axis::tensor, mesh.tensors, 0, {7})};
    if (name == "experts") {
      plan.cuts = {Cut::evenly(Axis::expert, mesh.experts, 0, {4}),
                   Cut::evenly(Axis::tensor, mesh.tensors, 2, {2, 3})};
    }
    return plan;
  }};
}

/// One rank's part of a run whose gradients are made up.
struct Training {
  explicit Training(double first, const Communicator& world = {}, const MeshShape& mesh = {},
                    DType moments = f32)
      : module(first),
        model(module, distributed::Mesh(world, mesh), plan_for(mesh)),
        optimizer(optim::with_masters(optim::adamw({.amsgrad = true, .moments = moments}))) {}

  void step(int number) {
    for (const auto& [name, parameter, piece] : model.shards()) {
      if (name == "unused" || !parameter.trainable()) continue;
      parameter.gradient().add(piece.cut_from(counting(piece.whole_shape(), -7.5 * number)));
    }
    optimizer.step(model.trainable_parameters(), 0.125);
  }

  /// Every value, master and moment, whole.
  std::vector<double> everything() const {
    std::vector<double> all;
    for (const distributed::Shard& shard : model.shards()) {
      std::vector<Tensor> tensors{shard.parameter.value()};
      if (const auto state = optimizer.states().find(shard.parameter.id());
          state != optimizer.states().end()) {
        const optim::Moments& moments = state->second.moments.value();
        tensors.insert(tensors.end(),
                       {state->second.master, moments.first, moments.second, moments.largest_second});
        all.push_back(static_cast<double>(moments.steps));
      }
      for (const Tensor& tensor : tensors) {
        if (!tensor.defined()) continue;
        const Array whole(model.whole(shard, tensor));
        all.insert(all.end(), whole.values.begin(), whole.values.end());
      }
    }
    return all;
  }

  Sampler module;
  distributed::ShardedModel model;
  optim::Optimizer optimizer;
};

std::vector<double> after_two_steps(DType moments = f32) {
  Training unbroken(1, {}, {}, moments);
  unbroken.step(1);
  unbroken.step(2);
  return unbroken.everything();
}

std::vector<double> resumed_from(const nn::Path& folder, const Communicator& world = {},
                                 const MeshShape& mesh = {}, DType moments = f32) {
  Training resumed(100, world, mesh, moments);
  const Checkpoint checkpoint = CheckpointFolder(folder, world).newest().value();
  EXPECT_EQ(checkpoint.step(), 1);
  EXPECT_EQ(checkpoint.notes().at("seed"), "\"7\"\n");
  checkpoint.restore(resumed.model, resumed.optimizer);
  resumed.step(2);
  return resumed.everything();
}

/// Each within two steps of bf16.
auto are_near_as_bf16(const std::vector<double>& expected) {
  std::vector<testing::Matcher<double>> each;
  each.reserve(expected.size());
  for (const double value : expected)
    each.push_back(testing::DoubleNear(value, 0x1p-6 * std::max(std::abs(value), 1.0)));
  return testing::ElementsAreArray(each);
}

std::vector<std::string> names_in(const nn::Path& folder) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

class Checkpoints : public testing::Test {
 protected:
  Checkpoints() { run_.step(1); }
  nn::Path save(int64_t step) { return checkpoints_.save(step, run_.model, run_.optimizer); }

  TemporaryFolder folder_;
  Training run_{1};
  CheckpointFolder checkpoints_{folder_.path()};
};

TEST_F(Checkpoints, ResumeExactlyOnAnyOtherMesh) {
  const std::vector<MeshShape> meshes{
      {}, {.shards = 3}, {.replicas = 2, .tensors = 2}, {.shards = 2, .experts = 2, .tensors = 2}};
  const std::vector<double> expected = after_two_steps();
  for (const MeshShape& from : meshes) {
    on_ranks(from.ranks(), [&](const Communicator& world) {
      Training run(1, world, from);
      run.step(1);
      CheckpointFolder(folder_.path(), world).save(1, run.model, run.optimizer, {{"seed", "\"7\"\n"}});
    });
    for (const MeshShape& to : meshes) {
      on_ranks(to.ranks(), [&](const Communicator& world) {
        EXPECT_EQ(resumed_from(folder_.path(), world, to), expected)
            << to_string(from) << " to " << to_string(to);
      });
    }
    EXPECT_THAT(checkpoints_.newest()->whole("experts", Device::cpu()),
                IsExactly(run_.module.experts.value()));
  }
}

TEST_F(Checkpoints, KeepMomentsInBf16AndResumeThemInEitherDtype) {
  const MeshShape mesh{.shards = 2, .tensors = 2};
  on_ranks(mesh.ranks(), [&](const Communicator& world) {
    Training run(1, world, mesh, bf16);
    run.step(1);
    CheckpointFolder(folder_.path(), world).save(1, run.model, run.optimizer, {{"seed", "\"7\"\n"}});
  });
  EXPECT_EQ(nn::Json::read(checkpoints_.newest()->path() / "checkpoint.json")["version"].integer(), 2);
  EXPECT_EQ(resumed_from(folder_.path(), {}, {}, bf16), after_two_steps(bf16));
  EXPECT_NE(after_two_steps(bf16), after_two_steps());
  EXPECT_THAT(resumed_from(folder_.path()), are_near_as_bf16(after_two_steps()));
  EXPECT_THAT(resumed_from(test_data("checkpoint-v1"), {}, {}, bf16), are_near_as_bf16(after_two_steps()));
}

// The test above wrote it.
TEST(StoredCheckpoint, VersionTwoIsRead) {
  EXPECT_THAT(resumed_from(test_data("checkpoint-v2")), are_near_as_bf16(after_two_steps()));
}

// The last mesh of ResumeExactlyOnAnyOtherMesh wrote it.
TEST(StoredCheckpoint, VersionOneIsRead) {
  EXPECT_THAT(resumed_from(test_data("checkpoint-v1")),
              testing::Pointwise(testing::DoubleNear(1e-4), after_two_steps()));
}

TEST_F(Checkpoints, KeepTheNewestAndShareOneFileOfFrozenParameters) {
  EXPECT_FALSE(checkpoints_.newest().has_value());
  fs::create_directories(folder_ / "step-00000009.partial/left-by-a-kill");
  fs::create_directory(folder_ / "step-5-best");
  EXPECT_FALSE(checkpoints_.newest().has_value());
  for (const int64_t step : {2, 4, 6, 6}) save(step);
  EXPECT_THAT(names_in(folder_.path()), ElementsAre("step-00000004", "step-00000006", "step-5-best"));
  EXPECT_TRUE(fs::equivalent(folder_ / "step-00000004/frozen-00000.safetensors",
                             folder_ / "step-00000006/frozen-00000.safetensors"));
  EXPECT_THAT(checkpoints_.newest()->names(), ElementsAre("table", "experts", "unused", "words", "bias"));
}

TEST_F(Checkpoints, RemoveOnlyWhatTheyWrote) {
  const std::array others{"step-00000001/state.pt", "step-00000002/notes.txt", "step-one.partial/file"};
  save(2);
  for (const char* name : others) {
    fs::create_directories((folder_ / name).parent_path());
    nn::write_text(folder_ / name, "mine");
  }
  for (const int64_t step : {2, 4, 6}) save(step);
  EXPECT_THAT(names_in(folder_ / "step-00000002"), ElementsAre("notes.txt"));
  checkpoints_.clear();
  EXPECT_FALSE(checkpoints_.newest().has_value());
  EXPECT_EQ(names_in(folder_.path()).size(), others.size());
  for (const char* name : others) EXPECT_EQ(nn::read_text(folder_ / name), "mine");
}

TEST_F(Checkpoints, ADamagedOneIsPassedOverAndCanBeSavedAgain) {
  save(2);
  const auto flip = [](const nn::Path& file, size_t from_end) {
    const nn::MappedFile mapped(file);
    std::string bytes(reinterpret_cast<const char*>(mapped.bytes().data()), mapped.bytes().size());
    bytes[bytes.size() - from_end] ^= 1;
    nn::write_text(file, bytes);
  };
  const std::map<std::string, std::function<void(const nn::Path&)>> harms{
      {"rank-00000.safetensors", [&](const nn::Path& file) { flip(file, 1); }},
      {"frozen-00000.safetensors", [&](const nn::Path& file) { flip(file, 1); }},
      {"checkpoint.json", [](const nn::Path& file) { fs::resize_file(file, 100); }},
      {"checksums.txt", [](const nn::Path& file) { fs::remove(file); }}};
  for (const auto& [name, harm] : harms) {
    harm(CheckpointFolder(folder_.path()).save(4, run_.model, run_.optimizer) / name);
    on_ranks(2, [&, &name = name](const Communicator& world) {
      std::vector<std::string> passed_over;
      EXPECT_EQ(CheckpointFolder(folder_.path(), world).newest(&passed_over)->step(), 2);
      EXPECT_THAT(passed_over, ElementsAre(HasSubstr("step-00000004/" + name)));
    });
  }
  fs::remove(folder_ / "step-00000002/rank-00000.safetensors");
  EXPECT_THAT(message_of<distributed::DamagedCheckpointError>([&] { return checkpoints_.newest(); }),
              HasSubstr("has no whole checkpoint"));
}

TEST_F(Checkpoints, AManifestIsCheckedEvenIfItsChecksumHolds) {
  const nn::Path saved = save(1);
  // Each list on one line, so that a row below can name it.
  const std::string manifest = std::regex_replace(
      std::regex_replace(nn::read_text(saved / "checkpoint.json"), std::regex(",\n *"), ", "),
      std::regex("\n *"), "");
  const std::string checksums = nn::read_text(saved / "checksums.txt");
  const auto refusal = [&](const std::string& from, const std::string& to) {
    nn::write_text(saved / "checkpoint.json", absl::StrReplaceAll(manifest, {{from, to}}));
    nn::write_text(saved / "checksums.txt",
                   checksums + distributed::checksum_line(saved / "checkpoint.json"));
    return message_of<FileError>([&] { return checkpoints_.newest()->whole("unused", Device::cpu()); });
  };
  EXPECT_THAT(refusal(R"("version": 1)", R"("version": 3)"),
              testing::EndsWith("is 3, which needs a later Weft"));
  EXPECT_THAT(refusal("[2]", "[3]"), HasSubstr("unused/value is f32 [2], needs 3"));
  EXPECT_THAT(refusal("[2]", "[99999999999]"), HasSubstr("needs 99999999999"));
  EXPECT_THAT(refusal("[2]", "[99999999999, 99999999999]"), HasSubstr("too large"));
  EXPECT_THAT(refusal("[0, 7]", "[0, 6]"), HasSubstr("do not fit"));
  EXPECT_THAT(refusal("[2, 5]]", "[2, 281474976710656]]"), HasSubstr("padding is too large"));
  EXPECT_THAT(refusal(R"("shards": 1)", R"("shards": 2)"), HasSubstr("rank-00001"));
  EXPECT_THAT(refusal(R"("steps": 1)", R"("steps": null)"), HasSubstr("cannot have"));
}

TEST_F(Checkpoints, AnotherModelIsRefusedByNameAndLeftAlone) {
  const Checkpoint saved(save(1));
  Sampler other(100);
  other.bias = Parameter::buffer(counting({5}, 0));
  EXPECT_THAT(message_of<FileError>([&] { saved.restore({other, distributed::Mesh()}); }),
              HasSubstr("bias is f32 [4], but the model's is f32 [5]"));
  other.bias = other.unused;
  EXPECT_THAT(message_of<FileError>([&] { saved.restore({other, distributed::Mesh()}); }),
              HasSubstr("bias, which the model lacks"));
  EXPECT_THAT(other.experts.value(), IsExactly(counting({4, 2, 5}, 100)));
}

}  // namespace
}  // namespace weft::test
