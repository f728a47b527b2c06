// Compiling for a GPU that is not there, the compiler's remarks, and exported kernels.
#include "weft/jit/offline.h"

#include <absl/strings/str_cat.h>

#include <fstream>
#include <sstream>

#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/cache/kernel_file.h"
#include "weft/jit/cuda/runtime/nvrtc.h"
#include "weft/jit/launch.h"
#include "weft/jit/runtime/environment.h"
#include "weft/jit/runtime/profile.h"
#include "weft/jit/tune/tuner.h"
#include "weft/tests/jit/environment.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using namespace dsl;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

void negate(In x, Out y, int64_t extent) {
  for (Scalar i : tiles(x.size(0), extent)) y.store({i}, -x.load({i}, {extent}));
}

void launch_negate(Device device, int64_t extent) {
  launch(negate, Tensor::empty({4096}, f32, device), Tensor::empty({4096}, f32, device), extent);
}

TEST(OfflineDevice, GivesResourcesAndSourceForEachTarget) {
  for (const char* target : {"sm_80", "sm_89", "sm_90a", "sm_120"}) {
    const Device gpu = offline_device({.target = target});
    launch_negate(gpu, 1024);
    const std::vector<KernelReport> reports = kernel_reports(gpu);
    ASSERT_EQ(reports.size(), 1) << target;
    EXPECT_EQ(reports[0].name, "negate");
    EXPECT_EQ(reports[0].resources.threads, 128);
    EXPECT_GT(reports[0].resources.registers, 0);
    EXPECT_THAT(reports[0].source, HasSubstr("__global__"));
    EXPECT_THAT(reports[0].remarks, IsEmpty());
  }
  EXPECT_THAT(message_of<DeviceError>([] { offline_device({.target = "sm_75"}); }),
              AllOf(HasSubstr("unknown target 'sm_75'"), HasSubstr("sm_80, "), HasSubstr("sm_90a, ")));
  EXPECT_THAT(message_of<ValueError>([] { offline_device({.target = "sm_80", .processors = 0}); }),
              HasSubstr("got 0 processors"));
}

/// The remarks on a kernel that stores what `body` makes of a matrix.
std::vector<std::string> remarks_for(const char* target, DType dtype,
                                     const std::function<Tile(const In&, const Scalar&)>& body) {
  const Device gpu = offline_device({.target = target});
  const auto kernel = [&](In x, Out y) {
    for (Scalar i : grid(4)) y[i].store({0, 0}, body(x, i));
  };
  launch(kernel, Tensor::empty({512, 512}, dtype, gpu), Tensor::empty({4, 512, 512}, f32, gpu));
  const KernelReport report = kernel_reports(gpu).at(0);
  std::vector<std::string> lines;
  for (const Remark& remark : report.remarks) lines.push_back(to_string(remark));
  return lines;
}

/// A remark on the line that lies `lines_back` before the caller's.
testing::Matcher<std::string> remark(uint_least32_t lines_back, const std::string& kind,
                                     const std::string& reason, Location here = Location::current()) {
  return AllOf(HasSubstr(absl::StrCat("offline_test.cc:", here.line() - lines_back, ": ", kind, ": ")),
               HasSubstr(reason));
}

TEST(Remarks, NameANarrowAccess) {
  const auto shifted = [](const In& x, const Scalar& i) { return x.load({0, i}, {32, 64}); };
  const auto odd = remark(1, "narrow access", "origin or the view's size on the contiguous dimension");
  EXPECT_THAT(remarks_for("sm_80", f32, shifted), ElementsAre(odd));

  const auto paged = [](const In& x, const Scalar&) { return x.at({iota(32).column(), iota(64) ^ 1}); };
  const auto own = remark(1, "narrow access", "each element has its own index");
  EXPECT_THAT(remarks_for("sm_80", bf16, paged), Contains(own));
}

TEST(Remarks, AreNoneOnTheNaturalSpellings) {
  const auto expect_none = [](const char* what, const std::function<Tile(const In&, const Scalar&)>& body) {
    for (const char* target : {"sm_80", "sm_90a"})
      EXPECT_THAT(remarks_for(target, bf16, body), IsEmpty()) << what;
  };
  expect_none("a paged cache",
              [](const In& x, const Scalar& i) { return x.at({iota(32).column() * i, 64 * i + iota(64)}); });
  expect_none("a transpose",
              [](const In& x, const Scalar&) { return x.load({0, 0}, {64, 64}).transposed(); });
  expect_none("a large tile", [](const In& x, const Scalar&) {
    const Tile tile = x.load({0, 0}, {64, 512});
    return tile / sum(tile);
  });
  expect_none("masked operands", [](const In& x, const Scalar& i) {
    const Tile tile = where(iota(64) < i, x.load({0, 0}, {64, 64}), 0);
    return dot(tile, tile.transposed());
  });
}

TEST(Remarks, NameADotOffTheTensorCores) {
  const auto square = [](const In& x, const Scalar&) {
    const Tile tile = x.load({0, 0}, {64, 64});
    return dot(tile, tile.transposed());
  };
  const auto wide = remark(2, "slow dot", "without Precision::tf32");
  const auto narrow = remark(3, "slow dot", "by way of f16");
  EXPECT_THAT(remarks_for("sm_90a", bf16, square), IsEmpty());
  EXPECT_THAT(remarks_for("sm_90a", e4m3, square), IsEmpty());
  EXPECT_THAT(remarks_for("sm_80", e4m3, square), Contains(narrow));
  EXPECT_THAT(remarks_for("sm_90a", f32, square), Contains(wide));
}

TEST(Remarks, NameTheLargestTileOfAKernelThatSpills) {
  const auto centred = [](const In& x, const Scalar&) {
    const Tile tile = x.load({0, 0}, {256, 512});
    return tile - sum(tile);
  };
  const auto spill = remark(3, "spill", "f32[256, 512] on 16 warps, takes 256 of each thread's");
  EXPECT_THAT(remarks_for("sm_80", f32, centred), ElementsAre(spill));
}

TEST(Remarks, SayWhyLoadsDoNotRunAhead) {
  const auto steered = [](const In& x, const Scalar&) {
    Tile acc = zeros({64, 64});
    for (Scalar k : range(0, 512, 64).pipelined(2)) {
      const Tile scores = dot(x.load({0, k}, {64, 64}), x.load({k, 0}, {64, 64}));
      when(max(scores) > 0, [&] { acc += x.load({k, k}, {64, 64}); });
    }
    return acc;
  };
  const auto depends = remark(5, "lost pipelining", "depends on this dot");
  const auto its_load = HasSubstr(absl::StrCat(".cc:", Location::current().line() - 5, " does not run"));
  EXPECT_THAT(remarks_for("sm_90a", bf16, steered), ElementsAre(AllOf(depends, its_load)));

  const auto deep = [](const In& x, const Scalar&) {
    Tile acc = zeros({64, 64});
    for (Scalar k : range(0, x.size(0), 512).pipelined(3))
      acc = dot(x.load({0, k}, {64, 512}), x.load({k, 0}, {512, 64}), acc);
    return acc;
  };
  const auto room = remark(3, "lost pipelining", "room for only one stage");
  EXPECT_THAT(remarks_for("sm_90a", bf16, deep), Contains(room));
}

TEST(Remarks, QuoteTheAssemblerOnASerializedWgmma) {
  const jit::cuda::Program program{
      .suspects = {.serialization = {Remark::Kind::serialized_wgmma, "gemm.cc:7"}}};
  const jit::cuda::Cubin cubin{
      .log =
          "ptxas info    : (C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized "
          "due "
          "to insufficient register resources for the wgmma pipeline in the function 'gemm'\n"};
  EXPECT_EQ(to_string(remarks_of(program, cubin).at(0)),
            "gemm.cc:7: serialized wgmma: the assembler waits after each wgmma from here on due to "
            "insufficient register resources for the wgmma pipeline");
}

TEST(Remarks, ShowInAProfileAndForATrialsKernel) {
  const auto strided = [](int64_t gap) {
    return Tensor::zeros({4096, gap}, f32, Device::cpu()).select(1, 0);
  };
  const Profile profile;
  launch(negate, strided(1), strided(1), 2048);
  EXPECT_THAT(profile.table(), Not(HasSubstr("remark")));
  launch(negate, strided(2), strided(1), 512);
  EXPECT_THAT(
      profile.table(),
      testing::ContainsRegex("remark on negate: .*offline_test.cc:[0-9]+: narrow access: it loads one"));
  size_t remarks = 0;
  for (const Profile::Row& row : profile.rows())
    remarks += remarks_on({row.kernel, row.resources}, Device::cpu()).size();
  EXPECT_GT(remarks, 0);
}

void tuned_negate(Device device) {
  const Tensor x = Tensor::empty({4096}, f32, device);
  tune::run({.name = "negate", .outputs = {Tensor::empty({4096}, f32, device)}},
            std::vector<int64_t>{128, 256},
            [&](int64_t extent, const tune::Tensors& to) { launch(negate, x, to[0], extent); });
}

TEST(OfflineDevice, StoresNoWinnerOfItsOwn) {
  const EmptyCache cache;
  const tune::Scope scope({.mode = tune::Mode::explore});
  tuned_negate(offline_device({.target = "sm_80"}));
  EXPECT_THAT(tune::results(), IsEmpty());
}

/// For the GPU of tests/mocks/cuda.cc, with the second configuration as the winner.
std::string exported_for_the_mock() {
  const EmptyCache cache;
  tune::import_results(
      "weft tuning results, version 1\nmock (sm_90a, 132)\tnegate [] up to [] f32:0\t256\n"
      "other (sm_80, 108)\tnegate [] up to [] f32:0\t128\nend\n");
  const Device gpu = offline_device({.target = "sm_90a", .name = "mock"});
  tuned_negate(gpu);
  return export_kernels(gpu);
}

std::string stored_bytes(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

// tests/distributed/launchers runs these two in turn, the second with the mock driver and without NVRTC.
TEST(MockGpu, DISABLED_ExportsKernels) {
  ASSERT_TRUE(std::ofstream(jit::environment("WEFT_TEST_KERNELS"), std::ios::binary)
              << exported_for_the_mock());
}

TEST(MockGpu, DISABLED_LaunchesExportedKernelsWithoutNvrtc) {
  const EmptyCache cache;
  EXPECT_THAT(message_of<DeviceError>([] { Device::cuda(); }), HasSubstr("no usable NVRTC"));
  const Device gpu = cuda_with_kernels(stored_bytes(jit::environment("WEFT_TEST_KERNELS")));
  // The file has only the winner's code.
  tuned_negate(gpu);
  gpu.synchronize();
  EXPECT_GT(kernel_reports(gpu).at(0).resources.registers, 0);
  EXPECT_THAT(message_of<DeviceError>([&] {
                launch_negate(gpu, 128);
                gpu.synchronize();
              }),
              AllOf(HasSubstr("negate for sm_90a: no imported file has it"), HasSubstr("no usable NVRTC")));
}

TEST(KernelFile, IsRefusedByNameIfItIsOfAnotherTargetOrRelease) {
  const EmptyCache cache;
  const std::string file = exported_for_the_mock();
  const auto refusal = [](const char* target, const std::string& bytes) {
    return message_of<ValueError>(
        [&] { import_kernels(offline_device({.target = target}), bytes, "a.kernels"); });
  };
  EXPECT_EQ(refusal("sm_80", file), "a.kernels: it was compiled for sm_90a, and offline GPU needs sm_80");
  jit::KernelFile older = jit::KernelFile::parse(file, "");
  older.release = "0.0.9";
  EXPECT_THAT(refusal("sm_90a", older.to_bytes()),
              HasSubstr("compiled by Weft 0.0.9, and this is Weft " + jit::release()));
  EXPECT_THAT(refusal("sm_90a", "weft kernels, version 2\n"), HasSubstr("version 2 needs a newer Weft"));
  EXPECT_THAT(refusal("sm_90a", ""), HasSubstr("does not start with 'weft kernels"));
  EXPECT_THAT(refusal("sm_90a", file.substr(0, file.size() / 2)), HasSubstr("cut short"));
  EXPECT_THAT(tune::results(), IsEmpty());
  EXPECT_THAT(message_of<DeviceError>([] { export_kernels(Device::cpu()); }), HasSubstr("needs to be a GPU"));
}

TEST(KernelFile, OfVersion1IsReadAndAnyDamageToItIsFound) {
  const std::string bytes = stored_bytes(test_data("negate-v1.kernels"));
  const jit::KernelFile file = jit::KernelFile::parse(bytes, "");
  EXPECT_EQ(file.target, "sm_90a");
  EXPECT_THAT(file.tuning, AllOf(HasSubstr("mock (sm_90a, 132)"), Not(HasSubstr("sm_80"))));
  ASSERT_EQ(file.binaries.size(), 1);
  EXPECT_THAT(jit::cuda::Cubin::from_bytes(file.binaries.begin()->second).image,
              testing::StartsWith("\177ELF"));
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] ^= 1;
    ASSERT_THROW(jit::KernelFile::parse(damaged, ""), ValueError) << "byte " << i;
    ASSERT_THROW(jit::KernelFile::parse(bytes.substr(0, i), ""), ValueError) << i << " bytes";
  }
  EXPECT_THROW(jit::KernelFile::parse(bytes + "\n", ""), ValueError);
}

}  // namespace
}  // namespace weft::test
