#include "weft/ops/attention/attention.h"

#include <algorithm>
#include <array>
#include <functional>

#include "weft/jit/launch.h"
#include "weft/jit/tune/tuner.h"
#include "weft/ops/attention/check_heads.h"
#include "weft/ops/attention/config.h"
#include "weft/ops/attention/kernels.h"
#include "weft/ops/attention/tile_lists.h"
#include "weft/ops/check.h"

namespace weft::ops {
namespace {

using Heaviest = TileLists::Heaviest;

/// Gives the scale.
float check_inputs(Check& check, const Qkv& in, const PackedLayout& layout, const AttentionOptions& options) {
  check.present("the layout", layout.positions());
  check.floats("q", in.q, {layout.tokens(), Check::kAny, Check::kAny});
  check.floats("k", in.k, {layout.tokens(), Check::kAny, in.q.size(2)});
  return check_heads(check, in, options);
}

HeadShape head_shape(const Qkv& in) { return {in.q.dtype(), in.q.size(2), in.v.size(2)}; }
Shape output_shape(const Qkv& in) { return {in.q.size(0), in.q.size(1), in.v.size(2)}; }

/// The fewest heads that keep the device busy for a few rounds, in whole groups that share their keys.
int64_t head_band(const Tensor& list, int64_t heads, int64_t group) {
  constexpr int64_t kRounds = 4;
  const int64_t instances = kRounds * list.device().info().processors;
  int64_t band = group;
  while (band < heads && (heads % band != 0 || band * list.size(0) < instances)) band += group;
  return band;
}

/// Into how many parts dK and dV cut each group of query heads. A document's first keys have twice the mean
/// work, so with few key heads and one long sequence, a GPU would otherwise spend half of the time on them
/// alone.
int64_t group_splits(const Qkv& in, const AttentionConfig& c) {
  constexpr int64_t kFewestSteps = 8;
  if (in.k.size(0) < kFewestSteps * c.step) return 1;
  const int64_t group = in.q.size(1) / in.k.size(1);
  const int64_t instances = ceil_div(in.k.size(0), c.block) * in.k.size(1);
  const int64_t enough = in.k.device().info().processors * 7 / 4;
  int64_t splits = 1;
  while (splits < group && (group % splits != 0 || splits * instances < enough)) ++splits;
  return splits;
}

/// The channels, summed over a pass's matmuls, that each pair of a query and a key goes through.
int64_t multiplied_channels(AttentionPass pass, const HeadShape& head) {
  if (pass == AttentionPass::forward || pass == AttentionPass::dv) return head.key_size + head.value_size;
  return 2 * head.key_size + (pass == AttentionPass::dkv ? 2 : 1) * head.value_size;
}

using PassLauncher = std::function<void(const AttentionConfig& c, const Tensor& list, int64_t band,
                                        const tune::Tensors& outputs)>;

/// Runs one kernel with its best configuration.
void run_pass(AttentionPass pass, const Qkv& in, const PackedLayout& layout, CausalMask mask,
              const tune::Tensors& outputs, const PassLauncher& launch_pass) {
  constexpr std::array kNames{"attention", "attention_dq", "attention_dkv", "attention_dk", "attention_dv"};
  const auto& [q, k, v] = in;
  const HeadShape head = head_shape(in);
  // A query has half of its document's keys on average, or fewer through a window.
  const auto length = static_cast<double>(layout.longest());
  const double reach = mask.window == 0 ? length : std::min(length, static_cast<double>(mask.window));
  const double keys = reach * (1 - reach / (2 * std::max(length, 1.0)));
  const double operations =
      2 * static_cast<double>(q.size(0) * q.size(1) * multiplied_channels(pass, head)) * keys;
  Shape sizes{q.size(1), k.size(1), head.key_size};
  if (mask.window > 0 || head.value_size != head.key_size) sizes.push_back(mask.window);
  if (head.value_size != head.key_size) sizes.push_back(head.value_size);
  const DeviceInfo& device = q.device().info();
  const bool owns_queries = pass == AttentionPass::forward || pass == AttentionPass::dq;
  tune::run(
      {kNames.at(static_cast<size_t>(pass)),
       sizes,
       {layout.tokens(), layout.longest()},
       {q, k, v},
       outputs,
       operations},
      default_attention_config(device, pass, head), [&] { return attention_configs(device, pass, head); },
      [&](const AttentionConfig& c, const tune::Tensors& to) {
        const Tensor& list = TileLists::of(layout, c.block, owns_queries ? Heaviest::last : Heaviest::first);
        const int64_t kv_heads = in.k.size(1);
        const int64_t heads = owns_queries ? in.q.size(1) : kv_heads * group_splits(in, c);
        launch_pass(c, list, head_band(list, heads, owns_queries ? heads / kv_heads : 1), to);
      });
}

}  // namespace

AttentionResult attention(const Qkv& in, const PackedLayout& layout, const AttentionOptions& options) {
  Check check("attention");
  const float scale = check_inputs(check, in, layout, options);
  const CausalMask mask{options.window};
  const Tensor& q = in.q;
  AttentionResult result{Tensor::empty(output_shape(in), q.dtype(), q.device()),
                         Tensor::empty({q.size(1), q.size(0)}, f32, q.device())};
  run_pass(AttentionPass::forward, in, layout, mask, {result.out, result.log_sum},
           [&](const AttentionConfig& c, const Tensor& list, int64_t band, const tune::Tensors& to) {
             launch(attend, in.q, in.k, in.v, options.sinks, list, band, scale, to[0], to[1], mask, c);
           });
  return result;
}

void attention_backward(const Tensor& dout, const Qkv& in, const AttentionResult& result,
                        const PackedLayout& layout, const Qkv& gradients, const AttentionOptions& options) {
  attention_backward(dout, in, result, layout, gradients, options, {});
}

void attention_backward(const Tensor& dout, const Qkv& in, const AttentionResult& result,
                        const PackedLayout& layout, const Qkv& gradients, const AttentionOptions& options,
                        const Destination& dsinks) {
  Check check("attention_backward");
  const float scale = check_inputs(check, in, layout, options);
  const CausalMask mask{options.window};
  const auto& [q, k, v] = in;
  check.tensor("dout", dout, output_shape(in), q.dtype());
  check.tensor("out", result.out, output_shape(in), q.dtype());
  check.tensor("log_sum", result.log_sum, {q.size(1), q.size(0)}, f32);
  check.tensor("dq", gradients.q, q.shape(), q.dtype());
  check.tensor("dk", gradients.k, k.shape(), q.dtype());
  check.tensor("dv", gradients.v, v.shape(), q.dtype());
  if (dsinks.wanted()) {
    check.present("sinks", options.sinks);
    check.floats("dsinks", dsinks.tensor, options.sinks.shape());
  }

  const Tensor delta = Tensor::empty(result.log_sum.shape(), f32, q.device());
  run_pass(AttentionPass::dq, in, layout, mask, {gradients.q, delta},
           [&](const AttentionConfig& c, const Tensor& list, int64_t band, const tune::Tensors& to) {
             launch(attend_backward_queries, in.q, in.k, in.v, result.out, dout, result.log_sum, list, band,
                    scale, to[0], to[1], mask, c);
           });
  if (dsinks.wanted())
    launch(attend_backward_sinks, options.sinks, result.log_sum, delta, dsinks.tensor, dsinks.accumulate);
  const auto run_key_pass = [&](AttentionPass pass, const tune::Tensors& outputs) {
    run_pass(pass, in, layout, mask, outputs,
             [&](const AttentionConfig& c, const Tensor& list, int64_t band, const tune::Tensors& to) {
               const auto launch_into = [&](const tune::Tensors& sums) {
                 launch(attend_backward_keys, in.q, in.k, in.v, dout, result.log_sum, delta, list, band,
                        scale, pass == AttentionPass::dv ? Tensor() : sums.front(),
                        pass == AttentionPass::dk ? Tensor() : sums.back(), mask, c);
               };
               const int64_t splits = group_splits(in, c);
               if (splits == 1) return launch_into(to);
               tune::Tensors parts;
               for (const Tensor& out : to)
                 parts.push_back(
                     Tensor::empty({out.size(0), out.size(1) * splits, out.size(2)}, f32, out.device()));
               launch_into(parts);
               for (size_t i = 0; i < to.size(); ++i)
                 launch(sum_head_parts, parts[i], to[i], next_power_of_two(to[i].size(2)));
             });
  };
  if (fuses_dkv(q.device().info(), head_shape(in)))
    return run_key_pass(AttentionPass::dkv, {gradients.k, gradients.v});
  run_key_pass(AttentionPass::dk, {gradients.k});
  run_key_pass(AttentionPass::dv, {gradients.v});
}

}  // namespace weft::ops
