#include "weft/ops/matmul/config.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "weft/dsl/shape.h"
#include "weft/ops/fp8/quantize.h"

namespace weft::ops {
namespace {

/// The extent from `least` to `most` that covers `size` with the least waste.
int64_t fit(int64_t size, int64_t least, int64_t most) {
  return std::clamp(next_power_of_two(size), least, most);
}

/// A group's matrix that stays in the L2 cache anyway needs no tall band to share it.
int64_t hopper_band(const GemmProblem& problem) {
  constexpr int64_t kCachedElements = int64_t{8} << 20;
  const bool grouped = problem.kind != GemmKind::dense && problem.kind != GemmKind::outer_product;
  return grouped && problem.n * problem.k <= kCachedElements ? 4 : 16;
}

/// Sharing B between two blocks saves the L2 cache a third of its reads, but each block then waits for the
/// other. That loses where loads are late already: gathered rows, and long sums over matrices beyond the
/// cache.
bool gains_from_pairs(const GemmProblem& problem) {
  if (problem.gathers || problem.m < 256 || problem.n < 256 || problem.k <= 128) return false;
  return problem.k <= (problem.kind == GemmKind::outer_product ? 4096 : 2048);
}

/// The widest tile, from `least` to `most` columns, of which a dense result has enough to occupy most of the
/// GPU.
int64_t occupying_width(const DeviceInfo& device, const GemmProblem& problem, int64_t height, int64_t least,
                        int64_t most) {
  int64_t width = fit(problem.n, least, most);
  while (width > least &&
         4 * ceil_div(problem.m, height) * ceil_div(problem.n, width) < 3 * device.processors)
    width /= 2;
  return width;
}

GemmConfig hopper_config(const DeviceInfo& device, const GemmProblem& problem) {
  if (problem.kind == GemmKind::activation_backward) {
    // Without TMA, which needs rows of whole vectors, the epilogue's addresses take many more registers.
    if (problem.n % 8 != 0 || problem.k % 8 != 0)
      return {.m = 128, .n = 32, .k = 64, .slice = 16, .schedule = {.warps = 8}};
    return {.m = 128,
            .n = fit(problem.n, 64, 256),
            .k = 64,
            .band = hopper_band(problem),
            .slice = 32,
            .schedule = {.warps = 8, .persistent = true}};
  }
  // A short sum is bound by its epilogue, which a narrow tile leaves more room to overlap.
  int64_t n = fit(problem.n, 64, problem.kind == GemmKind::dense && problem.k <= 128 ? 128 : 256);
  // A long sum occupies the GPU by split-K instead, which for a short one costs more than narrow tiles do.
  if (problem.kind == GemmKind::dense && problem.k <= 4096) n = occupying_width(device, problem, 128, 64, n);
  return {.m = 128,
          .n = n,
          .k = 64,
          .stages = n == 256 ? 4 : 6,
          .band = hopper_band(problem),
          .schedule = {.warps = 8, .persistent = true, .paired = gains_from_pairs(problem)}};
}

GemmConfig ampere_config(const GemmProblem& problem) {
  const int64_t widest = problem.kind == GemmKind::activation_backward ? 64 : 128;
  return {.m = 128,
          .n = fit(problem.n, 64, widest),
          .k = 32,
          .slice = 32,
          .schedule = {.warps = 8, .persistent = true}};
}

/// True f32 has no tensor cores.
GemmConfig fma_config(const GemmProblem& problem) {
  return {.m = 64,
          .n = problem.kind == GemmKind::activation_backward ? 32 : 64,
          .k = 16,
          .stages = 3,
          .slice = 32,
          .schedule = {.warps = 4}};
}

/// A few rows, as in generation, are bound by reading B once.
bool has_few_rows(const GemmProblem& problem, int64_t most_dense, int64_t most_in_group) {
  if (is_fp8(problem.dtype) || !problem.is_k_major) return false;
  if (problem.kind == GemmKind::dense) return problem.m <= most_dense;
  return (problem.kind == GemmKind::grouped || problem.kind == GemmKind::activation) &&
         problem.m <= most_in_group;
}

/// Narrow tiles spread B over all multiprocessors, and long steps put most of a tile's loads in flight at
/// once.
GemmConfig gpu_few_rows_config(const DeviceInfo& device, const GemmProblem& problem) {
  const bool dense = problem.kind == GemmKind::dense;
  // A group's rows vary about their mean.
  const int64_t m = fit(dense ? problem.m : 2 * problem.m, 16, 64);
  const int64_t n = dense ? occupying_width(device, problem, m, 16, 64) : 64;
  return {
      .m = m,
      .n = n,
      .k = fit(problem.k, 64, m + n <= 80 && dense ? 256 : 128),
      .band = 1,
      .schedule = {.warps = static_cast<int>(std::min<int64_t>(m / 16 * (n / 16), 4)), .persistent = true}};
}

GemmConfig host_few_rows_config(const GemmProblem& problem) {
  // Memory is fastest with few streams. A tile that crosses the end of B's columns would be copied.
  return {.m = problem.kind == GemmKind::dense && problem.m <= 1 ? 1 : 4,
          .n = 8,
          .k = problem.k % 128 == 0 ? 128 : 64,
          .band = 16,
          .slice = 128};
}

GemmConfig host_config(const DeviceInfo& device, const GemmProblem& problem) {
  if (has_few_rows(problem, 8, 2)) return host_few_rows_config(problem);
  // Large tiles move the least memory, if there are enough of them to keep every thread busy.
  const bool large = std::min({problem.m, problem.n, problem.k}) >= 512;
  if (large && problem.m / 128 * (problem.n / 256) >= 4 * device.processors) {
    return {.m = 128, .n = 256, .k = 256, .band = 16, .slice = 128};
  }
  // A long sum gives an instance plenty of work, and a taller tile then packs B half as often.
  return {.m = problem.k > 256 ? 128 : 64,
          .n = fit(problem.n, 16, 128),
          .k = fit(problem.k, 32, 128),
          .band = 16,
          .slice = 128};
}

/// A step takes one block of scales, which is as many bytes as a step of bf16.
GemmConfig fp8_config(const DeviceInfo& device, const GemmProblem& problem) {
  // Without 8-bit tensor cores, a GPU passes both operands through registers.
  GemmConfig c{.m = 64, .n = 64, .stages = 3, .slice = 32, .schedule = {.warps = 8}};
  if (device.kind != DeviceKind::cuda) c = host_config(device, problem);
  if (device.cuda_generation == 90) {
    c = hopper_config(device, problem);
    // Pairs gain 3% on a dense GEMM, and lose up to 15% on a grouped one.
    c.schedule.paired = problem.kind == GemmKind::dense && problem.m >= 256 && problem.n >= 256;
  }
  c.k = kFp8Block;
  return c;
}

GemmConfig default_config(const DeviceInfo& device, const GemmProblem& problem) {
  if (is_fp8(problem.dtype)) return fp8_config(device, problem);
  if (device.kind != DeviceKind::cuda) return host_config(device, problem);
  if (!is_half(problem.dtype)) return fma_config(problem);
  if (has_few_rows(problem, 64, 32)) return gpu_few_rows_config(device, problem);
  return device.cuda_generation == 90 ? hopper_config(device, problem) : ampere_config(problem);
}

}  // namespace

std::vector<GemmConfig> gemm_configs(const DeviceInfo& device, const GemmProblem& problem) {
  const GemmConfig first = default_config(device, problem);
  std::vector<GemmConfig> configs{first};
  const auto add = [&](int64_t m, int64_t n, int64_t k, int64_t band, const dsl::Schedule& schedule) {
    const GemmConfig c{
        m, n, k, schedule.persistent && m * n < 128 * 256 ? 6 : first.stages, band, first.slice, schedule};
    if (std::ranges::count(configs, c) == 0) configs.push_back(c);
  };
  if (device.kind != DeviceKind::cuda) {
    for (const int64_t m : {64, 128}) {
      for (const int64_t n : {64, 128, 256}) {
        for (const int64_t k : {128, 256})
          add(m, fit(problem.n, 16, n), is_fp8(problem.dtype) ? first.k : fit(problem.k, 32, k), first.band,
              {});
      }
    }
    return configs;
  }
  const bool hopper = device.cuda_generation == 90 && problem.dtype != f32;
  for (const int64_t band : {2, 4, 8, 16}) add(first.m, first.n, first.k, band, first.schedule);
  // Tall tiles have no room for the long steps of a few rows.
  const int64_t k = is_half(problem.dtype) ? std::min<int64_t>(first.k, 64) : first.k;
  for (const int64_t n : {64, 128}) {
    add(64, n, k, first.band, {.warps = 4, .persistent = true});
    add(128, n, k, first.band, {.warps = 8, .persistent = true});
    if (hopper) add(128, n, k, first.band, {.warps = 4, .persistent = true, .ping_pong = true});
  }
  if (hopper) {
    add(256, 128, k, first.band, {.warps = 8, .persistent = true});
    if (first.m >= 128)
      add(first.m, first.n, first.k, first.band,
          {.warps = 8, .persistent = true, .paired = !first.schedule.paired});
  }
  return configs;
}

std::string to_string(const GemmConfig& c) {
  return absl::StrCat(c.m, "x", c.n, "x", c.k, " stages=", c.stages, " band=", c.band, " slice=", c.slice,
                      " ", to_string(c.schedule));
}

}  // namespace weft::ops
