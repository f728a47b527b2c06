// What shows authors the inside of their kernels: print, check, dumps, resources and profiles.
#include <absl/strings/str_cat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/kernel_info.h"
#include "weft/jit/runtime/meta_device.h"
#include "weft/jit/runtime/profile.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/jit/environment.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using namespace dsl;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Pair;

std::string printed_by(const std::function<void()>& work) {
  testing::internal::CaptureStdout();
  work();
  return testing::internal::GetCapturedStdout();
}

/// Each file's text, by what follows the first dot of its name.
std::map<std::string, std::string> texts_in(const std::filesystem::path& folder) {
  std::map<std::string, std::string> texts;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    const std::string name = file.path().filename();
    texts[name.substr(name.find('.') + 1)] =
        (std::ostringstream() << std::ifstream(file.path()).rdbuf()).str();
  }
  return texts;
}

TEST_P(EveryBackend, PrintShowsTilesInTheOrderOfTheInstances) {
  const auto kernel = [](In x) {
    for (Scalar i : grid(2)) {
      const Tile tile = x.load({2 * i, 0}, {2, 2}, -kInfinity);
      print("rows", tile);
      for (Scalar k : range(i + 1).pipelined(2)) print("over 1", x.load({k, 0}, {1, 2}).reshape({2}) > 1);
      when(i == 1, [&] { print("100% \"wide\"", i.to(i64) << 40); });
    }
  };
  const Tensor x = Array({3, 2}, {0.5, 2, -3, 1, 5, std::nan("")}).to(device(), bf16);
  EXPECT_EQ(printed_by([&] { launch(kernel, x); }),
            "instance 0: rows: bf16[2, 2] =\n[[0.5, 2],\n [-3, 1]]\n"
            "instance 0: over 1: bool[2] = [false, true]\n"
            "instance 1: rows: bf16[2, 2] =\n[[5, nan],\n [-inf, -inf]]\n"
            "instance 1: over 1: bool[2] = [false, true]\n"
            "instance 1: over 1: bool[2] = [false, false]\n"
            "instance 1: 100% \"wide\": i64 = 1099511627776\n");
}

TEST_P(EveryBackend, PrintAndCheckWorkBesideAPipelinedProduct) {
  const auto kernel = [](In a) {
    for (Scalar m : tiles(a.size(0), 64).scheduled({.ping_pong = true})) {
      Tile total = zeros({64, 64});
      for (Scalar k : range(0, a.size(1), 32).pipelined(3)) {
        total = dot(a.load({m, k}, {64, 32}), a.load({0, k}, {64, 32}).transposed(), total);
        print("largest", max(total));
      }
      check(total <= 64, "too large");
    }
  };
  EXPECT_EQ(printed_by([&] { launch(kernel, Array::filled({128, 64}, 1).to(device(), bf16)); }),
            "instance 0: largest: f32 = 32\ninstance 0: largest: f32 = 64\n"
            "instance 1: largest: f32 = 32\ninstance 1: largest: f32 = 64\n");
}

TEST(Print, SaysWhenItRanOutOfRoom) {
  const auto kernel = [](In x) {
    for ([[maybe_unused]] Scalar i : grid(x.size(0))) print("all", zeros({1 << 19}, u8));
  };
  const std::string text = printed_by([&] { launch(kernel, Tensor::zeros({5}, f32, Device::cpu())); });
  EXPECT_EQ(std::ranges::count(text, '\n'), 4);
  EXPECT_TRUE(text.ends_with("0, 0]\n... and more, for which there was no room\n"));
}

constexpr int kLineOfCheck = __LINE__ + 4;
void checked_copy(In x, Out y) {
  for (Scalar i : tiles(x.size(0), 4)) {
    const Tile tile = x.load({i, 0}, {4, 8});
    check(tile >= 0, "a value is negative");
    y.store({i, 0}, tile);
  }
}

TEST_P(EveryBackend, AFailedCheckNamesItsLineAndTheFirstElement) {
  Array values = whole_numbers({40, 8}, 0, 9, 1);
  const Tensor y = Tensor::empty(values.shape, f32, device());
  launch(checked_copy, values.to(device()), y);
  values(9, 5) = values(10, 0) = values(30, 0) = -1;
  EXPECT_THAT(message_of<CheckError>([&] { launch(checked_copy, values.to(device()), y); }),
              testing::EndsWith(absl::StrCat("debug_test.cc:", kLineOfCheck,
                                             ": a value is negative (instance 2, element [1, 5])")));
  EXPECT_THAT(y, IsExactly(values));
}

void running_sums(Out out, int offset) {
  for (Scalar i : tiles(out.size(0), 256).warps(2)) out.store({i}, cumsum(iota(256) * i, 0) + offset);
}

TEST_P(EveryBackend, EachStageOfCompilingIsDumpedOnRequest) {
  if (GetParam() == Backend::interpreter) GTEST_SKIP() << "it compiles nothing";
  const TemporaryFolder folder;
  const ScopedVariable dumps("WEFT_DUMP_DIR", (folder / "new").c_str());
  // A kernel that no other run of this test has compiled.
  launch(running_sums, Tensor::empty({4}, i32, device()), 100 + static_cast<int>(GetParam()));
  device().synchronize();
  const auto texts = texts_in(folder / "new");
  for (const char* step : {"0-traced", "1-fold", "2-hoist", "3-common_subexpressions", "4-dead_code"})
    EXPECT_THAT(texts, Contains(Pair(std::string(step) + ".weft", HasSubstr("kernel running_sums"))));
  const std::string target = device().info().target;
  if (device().is_cuda()) {
    EXPECT_THAT(
        texts,
        AllOf(Contains(Pair(target + ".cu", HasSubstr("__global__"))),
              Contains(Pair(target + ".ptx", HasSubstr(".entry"))),
              Contains(Pair(target + ".log",
                            testing::ContainsRegex("^64 threads, [1-9][0-9]* registers, 0 bytes spilled")))));
  } else {
    EXPECT_THAT(texts, Contains(Pair("ll", HasSubstr("define"))));
  }

  const ScopedVariable under_a_file("WEFT_DUMP_DIR", "/dev/null/dumps");
  EXPECT_THAT(message_of<FileError>([&] { launch(running_sums, Tensor::empty({4}, i32, device()), -1); }),
              HasSubstr("WEFT_DUMP_DIR: cannot write"));
}

TEST_P(EveryBackend, AProfileHasEachKernelsTimeAndResources) {
  const Profile profile;
  for (const int64_t size : {8, 8, 4000}) launch(running_sums, Tensor::empty({size}, i32, device()), 0);
  const std::vector<Profile::Row> rows = profile.rows();
  ASSERT_EQ(rows.size(), 2);
  const Profile::Row& twice = rows[0].shapes == "[8]" ? rows[0] : rows[1];
  EXPECT_EQ(twice.launches, 2);
  EXPECT_GT(twice.seconds, 0);
  if (GetParam() == Backend::cuda) {
    EXPECT_EQ(twice.resources.threads, 64);
    EXPECT_GT(twice.resources.registers, 0);
  }
  EXPECT_THAT(profile.table(), HasSubstr("running_sums [4000] (" + to_string(twice.resources) + ")"));
  EXPECT_THAT(compiled_kernels(device()), Contains(testing::Field(&KernelInfo::name, "running_sums")));

  const nlohmann::json events = nlohmann::json::parse(profile.chrome_trace()).at("traceEvents");
  ASSERT_EQ(events.size(), 4);
  EXPECT_EQ(events[0]["args"]["name"], device().info().id);
  EXPECT_EQ(events[3]["name"], "running_sums");
  EXPECT_GT(events[3]["ts"].get<double>(), events[1]["ts"].get<double>());
}

TEST(Profile, LeavesOutWhatADryRunOnlyCounts) {
  const Profile profile;
  launch(running_sums, Tensor::empty({8}, i32, jit::meta_device(Device::cpu().info())), 0);
  EXPECT_THAT(profile.rows(), testing::IsEmpty());
}

TEST(Profile, AVariableAsksForThatOfAWholeProcess) {
  const TemporaryFolder folder;
  const pid_t child = fork();
  if (child == 0) {
    const std::string program = std::filesystem::read_symlink("/proc/self/exe");
    setenv("WEFT_PROFILE", folder.path().c_str(), 1);
    for (const char* name : {"GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX"}) unsetenv(name);
    execl(program.c_str(), program.c_str(), "--gtest_brief=1", "--gtest_filter=*AProfileHas*/interpreter",
          nullptr);
    _exit(1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  ASSERT_EQ(status, 0);
  const auto texts = texts_in(folder.path());
  EXPECT_THAT(texts.at("txt"), HasSubstr("running_sums [4000]"));
  EXPECT_EQ(nlohmann::json::parse(texts.at("json"))["traceEvents"][1]["name"], "running_sums");
}

}  // namespace
}  // namespace weft::test
