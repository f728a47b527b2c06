#include "weft/ops/attention/config.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "weft/dsl/shape.h"

namespace weft::ops {
namespace {

int64_t padded(int64_t head_size) { return std::max<int64_t>(next_power_of_two(head_size), 16); }

AttentionConfig hopper_config(AttentionPass pass, int64_t d) {
  // Of the two backward passes, each measures faster so only at one width.
  const bool staggered =
      pass != (d <= 64 ? AttentionPass::key_value_gradient : AttentionPass::query_gradient);
  const dsl::Schedule schedule{.warps = 8, .persistent = true, .staggered = staggered};
  const int64_t step =
      pass == AttentionPass::forward || (pass == AttentionPass::query_gradient && d <= 64) ? 128 : 64;
  return {.own = 128,
          .step = step,
          .d = d,
          .stages = pass == AttentionPass::forward && d > 64 ? 2 : 4,
          .schedule = schedule};
}

AttentionConfig ampere_config(AttentionPass pass, int64_t d) {
  return {.own = 64,
          .step = pass == AttentionPass::forward || d <= 64 ? 64 : 32,
          .d = d,
          .schedule = {.warps = 4}};
}

/// For f32, which has no tensor cores, and for heads too wide for their registers.
AttentionConfig small_config(int64_t d) {
  return {.own = d <= 64 ? 32 : 16, .step = 16, .d = d, .schedule = {.warps = 4}};
}

AttentionConfig host_config(int64_t d) { return {.own = 32, .step = 32, .d = d}; }

}  // namespace

AttentionConfig default_attention_config(const DeviceInfo& device, AttentionPass pass, DType dtype,
                                         int64_t head_size) {
  const int64_t d = padded(head_size);
  if (device.kind != DeviceKind::cuda) return host_config(d);
  if (!is_half(dtype) || d > 128) return small_config(d);
  return device.cuda_generation == 90 ? hopper_config(pass, d) : ampere_config(pass, d);
}

std::vector<AttentionConfig> attention_configs(const DeviceInfo& device, AttentionPass pass, DType dtype,
                                               int64_t head_size) {
  const AttentionConfig first = default_attention_config(device, pass, dtype, head_size);
  std::vector<AttentionConfig> configs{first};
  const bool gpu = device.kind == DeviceKind::cuda;
  if (gpu && first.own < 64) return configs;
  for (const int64_t own : {gpu ? 64 : 32, gpu ? 128 : 64}) {
    for (const int64_t step : {32, 64, 128}) {
      AttentionConfig c = first;
      c.own = own;
      c.step = step;
      if (gpu) c.schedule.warps = static_cast<int>(own / 16);
      if (c != first) configs.push_back(c);
    }
  }
  if (device.cuda_generation == 90)
    configs.emplace_back(first).schedule.staggered = !first.schedule.staggered;
  return configs;
}

AttentionConfig last_token_config(DType dtype, int64_t head_size) {
  const int64_t d = padded(head_size);
  return {.own = 16, .step = is_half(dtype) && d <= 128 ? 64 : 16, .d = d, .schedule = {.warps = 4}};
}

std::string to_string(const AttentionConfig& c) {
  return absl::StrCat(c.own, "x", c.step, "x", c.d, " stages=", c.stages, " ", to_string(c.schedule));
}

}  // namespace weft::ops
