#include "weft/ops/attention/config.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "weft/dsl/shape.h"

namespace weft::ops {
namespace {

/// A power of two, or above 128 also three quarters of one. Only a latent cache's keys are above 512.
int64_t padded(int64_t head_size) {
  if (head_size > 512) return 512 + padded(head_size - 512);
  const int64_t whole = std::max<int64_t>(next_power_of_two(head_size), 16);
  return whole > 128 && head_size <= whole / 4 * 3 ? whole / 4 * 3 : whole;
}

int64_t widest(const HeadShape& head) { return padded(std::max(head.key_size, head.value_size)); }

/// For heads above 128.
AttentionConfig wide_hopper_config(AttentionPass pass, const HeadShape& head) {
  const bool forward = pass == AttentionPass::forward;
  // These keep two whole blocks in shared memory, which leaves little for their steps.
  const bool keeps_two = pass == AttentionPass::dq || pass == AttentionPass::dk;
  if (widest(head) > 256) {
    // Each warpgroup accumulates half of the channels, and they exchange their scores through shared memory.
    return {.block = 64,
            .step = keeps_two ? 32 : 64,
            .schedule = {.warps = 8, .persistent = true},
            .separate_rings = !forward};
  }
  int64_t step = pass == AttentionPass::dkv ? 32 : 64;
  if (forward && head.key_size <= 192 && head.value_size <= 128) step = 128;
  return {.block = 128,
          .step = step,
          .stages = 4,
          .schedule = {.warps = 8, .persistent = true, .staggered = forward || pass == AttentionPass::dv},
          .separate_rings = keeps_two};
}

AttentionConfig hopper_config(AttentionPass pass, const HeadShape& head) {
  const int64_t width = widest(head);
  if (width > 128) return wide_hopper_config(pass, head);
  // Of the two backward passes, each measures faster so only at one width.
  const bool staggered = pass != (width <= 64 ? AttentionPass::dkv : AttentionPass::dq);
  return {.block = 128,
          .step = pass == AttentionPass::forward || (pass == AttentionPass::dq && width <= 64) ? 128 : 64,
          .stages = pass == AttentionPass::forward && width > 64 ? 2 : 4,
          .schedule = {.warps = 8, .persistent = true, .staggered = staggered}};
}

AttentionConfig ampere_config(AttentionPass pass, int64_t width) {
  if (width > 128) return {.block = width > 256 ? 16 : 32, .step = width > 256 ? 16 : 32};
  return {.block = 64, .step = pass == AttentionPass::forward || width <= 64 ? 64 : 32};
}

/// True f32 has no tensor cores.
AttentionConfig fma_attention_config(int64_t width) {
  if (width > 256) return {.block = 8, .step = 8};
  return {.block = width <= 64 ? 32 : 16, .step = 16};
}

AttentionConfig with_widths(AttentionConfig c, const HeadShape& head) {
  c.key_width = padded(head.key_size);
  c.value_width = padded(head.value_size);
  return c;
}

}  // namespace

bool fuses_dkv(const DeviceInfo& device, const HeadShape& head) {
  return device.cuda_generation != 90 || !is_half(head.dtype) ||
         padded(head.key_size) + padded(head.value_size) <= 320;
}

AttentionConfig default_attention_config(const DeviceInfo& device, AttentionPass pass,
                                         const HeadShape& head) {
  const int64_t width = widest(head);
  if (device.kind != DeviceKind::cuda) return with_widths({.block = 32, .step = 32}, head);
  if (!is_half(head.dtype)) return with_widths(fma_attention_config(width), head);
  return with_widths(device.cuda_generation == 90 ? hopper_config(pass, head) : ampere_config(pass, width),
                     head);
}

std::vector<AttentionConfig> attention_configs(const DeviceInfo& device, AttentionPass pass,
                                               const HeadShape& head) {
  const AttentionConfig first = default_attention_config(device, pass, head);
  std::vector<AttentionConfig> configs{first};
  const bool gpu = device.kind == DeviceKind::cuda;
  if (gpu && (first.block < 64 || widest(head) > 256)) return configs;
  for (const int64_t block : {gpu ? 64 : 32, gpu ? 128 : 64}) {
    for (const int64_t step : {32, 64, 128}) {
      AttentionConfig c = first;
      c.block = block;
      c.step = step;
      if (gpu) c.schedule.warps = static_cast<int>(block / 16);
      if (c != first) configs.push_back(c);
    }
  }
  if (device.cuda_generation == 90)
    configs.emplace_back(first).schedule.staggered = !first.schedule.staggered;
  return configs;
}

AttentionConfig decode_config(const HeadShape& head) {
  const bool small = is_half(head.dtype) && widest(head) <= 128;
  return with_widths({.block = 16, .step = small ? 64 : 16}, head);
}

std::string to_string(const AttentionConfig& c) {
  return absl::StrCat(c.block, "x", c.step, "x", c.key_width,
                      c.value_width == c.key_width ? "" : absl::StrCat("/", c.value_width),
                      " stages=", c.stages, " ", to_string(c.schedule),
                      c.separate_rings ? " separate_rings" : "");
}

}  // namespace weft::ops
