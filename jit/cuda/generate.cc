#include "weft/jit/cuda/generate.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "weft/dsl/error.h"
#include "weft/dsl/verifier.h"
#include "weft/jit/cuda/emit/emitter.h"
#include "weft/jit/cuda/emit/prelude.h"
#include "weft/jit/cuda/passes/access.h"
#include "weft/jit/cuda/passes/enough_warps.h"
#include "weft/jit/cuda/passes/narrow_arithmetic.h"
#include "weft/jit/cuda/passes/pairing.h"
#include "weft/jit/cuda/passes/read_ahead.h"
#include "weft/jit/cuda/passes/recognize_spans.h"
#include "weft/jit/passes/optimize.h"
#include "weft/jit/passes/widen_dots.h"

namespace weft::jit::cuda {
namespace {

using ir::OpKind;

constexpr int kWarpgroupThreads = 4 * kLanes;
constexpr int kRegisterFile = 65536;
constexpr int kMaxThreads = 1024;

/// Ping-pong needs one loop at which to take turns; without it, one team does the same work.
int team_count(const Pipeline& pipeline) {
  const ir::Kernel& kernel = pipeline.consumer;
  const auto loops = std::ranges::count_if(kernel.parallel_loop().regions[0].ops,
                                           [](const ir::Op& op) { return contains(op, OpKind::receive); });
  const bool fits = (2 * kernel.schedule.warps + kProducerWarps) * kLanes <= kMaxThreads;
  return kernel.schedule.ping_pong && loops == 1 && fits ? 2 : 1;
}

/// Whether a loop inside `outer` loads without a pipeline. Left to itself, the assembler would wait for each
/// of those loads in turn, to save registers for more blocks than a pipeline's shared memory has room for.
bool loops_over_plain_loads(const ir::Op& outer) {
  return std::ranges::any_of(outer.regions, [](const ir::Region& region) {
    return std::ranges::any_of(region.ops, [](const ir::Op& op) {
      return (op.kind == OpKind::for_loop && contains(op, OpKind::load) && !contains(op, OpKind::receive)) ||
             loops_over_plain_loads(op);
    });
  });
}

/// Writes the kernel's function: the set-up of barriers, and a branch for each role.
class Generator {
 public:
  Generator(const Pipeline& pipeline, const SharedPlan& shared, const Target& target)
      : pipeline_(pipeline),
        kernel_(pipeline.consumer),
        block_{target, pipeline, shared, team_count(pipeline)},
        consumer_threads_(block_.teams * kernel_.schedule.warps * kLanes),
        threads_(consumer_threads_ + (pipeline.producer ? kProducerWarps * kLanes : 0)) {
    if (moves_registers()) block_.consumer_registers = consumer_registers();
  }

  Program run() {
    const std::string consumer = consumer_code();
    const std::string producer = pipeline_.producer ? producer_code() : "";
    const std::string entry = "weft_" + kernel_.name;
    const bool all_registers =
        moves_registers() || (pipeline_.producer && loops_over_plain_loads(kernel_.parallel_loop()));
    Source out;
    if (pipeline_.pairs_blocks()) out.line(pair_source());
    for (const auto& [name, definition] : block_.functions) out.line(definition);
    {
      const auto function =
          out.block("extern \"C\" __global__ ", pipeline_.pairs_blocks() ? "__cluster_dims__(2, 1, 1) " : "",
                    all_registers ? "__launch_bounds__(" : "BOUNDS(", threads_, all_registers ? ", 1" : "",
                    ") void ", entry, "(\n    ", absl::StrJoin(parameters(), ",\n    "), ")");
      out.line("const u32 block_warp = __shfl_sync(~0u, threadIdx.x / 32, 0);");
      if (pipeline_.producer) set_up_barriers(out);
      if (block_.target.features.dependent_launch)
        out.line("if (gridDim.x <= ", kMostBlocksForDependentLaunch, ") follow_previous_kernel();");
      if (pipeline_.producer) {
        const auto branch = out.block("if (block_warp >= ", consumer_threads_ / kLanes, ")");
        out.text() += producer;
      }
      const auto branch = pipeline_.producer ? out.block("else") : out.block();
      out.text() += consumer;
    }
    return {entry,
            prelude(block_.target) + "\n" + out.text(),
            threads_,
            block_.shared.bytes,
            kernel_.schedule.persistent,
            pipeline_.pairs_blocks() ? 2 : 1,
            block_.tensor_maps,
            block_.remarks,
            find_suspects(pipeline_, block_.target)};
  }

  [[nodiscard]] const SharedNeeds& needs() const { return block_.needs; }

 private:
  [[nodiscard]] std::vector<std::string> parameters() const {
    std::vector<std::string> list;
    for (const ir::Parameter& parameter : kernel_.parameters) {
      const std::string element = c_type(parameter.dtype);
      const bool scalar = parameter.kind == ir::Parameter::Kind::scalar;
      const std::string type =
          scalar ? element : StrCat("View<", element, ", ", std::max(+parameter.rank, 1), ">");
      list.push_back(StrCat("const ", type, " p", list.size()));
    }
    for (size_t i = 0; i < block_.tensor_maps.size(); ++i)
      list.push_back(StrCat("const __grid_constant__ TensorMap map", i));
    return list;
  }

  void set_up_barriers(Source& out) const {
    {
      const auto first = out.block("if (threadIdx.x == 0)");
      for (size_t i = 0; i < block_.tensor_maps.size(); ++i) out.line("prefetch(map", i, ");");
      for (int i = 0; i < std::ssize(pipeline_.channels); ++i) {
        if (pipeline_.is_guest(i)) continue;
        const SharedPlan::Ring& ring = block_.shared.rings[i];
        const auto uses = [&](Transport transport) { return pipeline_.uses(i, transport) ? 1 : 0; };
        const int senders =
            uses(Transport::tma) +
            kProducerWarps * kLanes * (uses(Transport::async_copy) + uses(Transport::registers));
        out.line("init_barriers(", ring.full_barriers, ", ", ring.full_count, ", ", senders, ");");
        out.line("init_barriers(", ring.empty_barriers, ", ", ring.depth, ", ", kernel_.schedule.warps, ");");
      }
      if (block_.teams > 1) out.line("init_barriers(", block_.shared.turns, ", 2, 1);");
      if (pipeline_.pairs_blocks()) out.line("init_pair<", block_.shared.mailbox, ">();");
      if (block_.target.features.has_async_proxy()) out.line("fence_async_proxy();");
    }
    out.line(pipeline_.pairs_blocks() ? "synchronize_pair();" : "__syncthreads();");
  }

  /// With three warpgroups or more, an even share of the registers is too little for the consumers.
  [[nodiscard]] bool moves_registers() const {
    return block_.target.features.register_reallocation && pipeline_.producer &&
           consumer_threads_ >= 2 * kWarpgroupThreads &&
           std::ranges::none_of(pipeline_.slots, [](const Slot& slot) {
             return slot.gathers && slot.transport == Transport::registers;
           });
  }

  [[nodiscard]] int producer_registers() const {
    const auto is_heavy = [](const Slot& slot) {
      return slot.transport != Transport::tma && slot.tile.bytes() > 1024;
    };
    return std::ranges::any_of(pipeline_.slots, is_heavy) ? 56 : 40;
  }

  [[nodiscard]] int consumer_registers() const {
    const int at_launch = kRegisterFile / threads_ / 8 * 8;
    return (at_launch * threads_ - producer_registers() * kWarpgroupThreads) / consumer_threads_ / 8 * 8;
  }

  void declare_steps(Emitter& e) const {
    for (int i = 0; i < std::ssize(pipeline_.channels); ++i) {
      if (!pipeline_.is_guest(i)) e.out.line("u32 ", step_of(e, i), " = 0;");
    }
  }

  std::string producer_code() {
    Emitter e(block_, true);
    if (moves_registers()) e.out.line("keep_registers<", producer_registers(), ">();");
    e.out.line("const u32 tid = (threadIdx.x - ", consumer_threads_, ") % ", e.threads(),
               ", warp = block_warp - ", consumer_threads_ / kLanes, ", team = ", block_.teams,
               ", scratch = ", block_.shared.producer_scratch, ";");
    const bool only_tma = std::ranges::all_of(
        pipeline_.slots, [](const Slot& slot) { return slot.transport == Transport::tma; });
    bool only_scalars = only_tma;
    ir::walk(e.kernel.body, [&](const ir::Op& op) {
      for (const ir::Value operand : op.operands)
        only_scalars = only_scalars && e.type(operand).elements() == 1;
    });
    if (only_scalars) e.out.line("if (warp != 0) return;");
    declare_steps(e);
    if (pipeline_.pairs_blocks())
      e.out.line("Pair<", block_.shared.mailbox, ", ", only_scalars ? 1 : kProducerWarps, ", ",
                 block_.teams + 1, "> pair;");
    emit_region(e, e.kernel.body);
    if (pipeline_.pairs_blocks()) e.out.line("pair.part(warp);");
    if (!only_tma) e.out.line("await_copies();");
    return e.out.text();
  }

  std::string consumer_code() {
    Emitter e(block_, false);
    const SharedPlan& shared = block_.shared;
    if (moves_registers()) e.out.line("take_registers<", block_.consumer_registers, ">();");
    e.out.line("const u32 tid = threadIdx.x % ", e.threads(), ", warp = block_warp % ", e.warps,
               ", team = ", block_.teams > 1 ? StrCat("block_warp / ", e.warps) : "0", ";");
    e.out.line("const u32 scratch = ", shared.consumer_scratch, " + team * ", shared.consumer_scratch_bytes,
               ";");
    if (shared.store_buffers_per_warp > 0) {
      e.out.line("const u32 store_buffers = ", shared.store_buffers, " + block_warp * ",
                 shared.store_buffers_per_warp * kStoreBufferBytes, ";");
      e.out.line("u32 stores = 0;");
    }
    e.out.line("u32 opaque_zero = 0;");
    declare_steps(e);
    emit_region(e, e.kernel.body);
    if (shared.store_buffers_per_warp > 0) e.out.line("await_stores<0>();");
    return e.out.text();
  }

  const Pipeline& pipeline_;
  const ir::Kernel& kernel_;
  BlockState block_;
  int consumer_threads_;
  int threads_;
};

/// A trial run shows how much scratch the code needs; the rings then get what is left.
Program generate(const Pipeline& pipeline, const Target& target) {
  const auto plan = [&](const SharedNeeds& needs) {
    return plan_shared_memory(pipeline, needs, pipeline.consumer.schedule.warps, team_count(pipeline),
                              target.shared_memory);
  };
  const SharedPlan first = plan({});
  Generator trial(pipeline, first, target);
  trial.run();
  return Generator(pipeline, plan(trial.needs()), target).run();
}

}  // namespace

Program generate(const ir::Kernel& traced, const Target& target) {
  const auto has_tensor_cores = [&](const ir::Kernel& of, const ir::Op& dot) {
    return matrix_instruction(of, dot, of.schedule.warps, target).unit != MatrixUnit::fma;
  };
  const ir::Kernel optimized = with_enough_warps(narrow_arithmetic(recognize_spans(optimize(traced))));
  const ir::Kernel kernel = read_indices_ahead(add_in_memory(widen_dots(optimized, f16, has_tensor_cores)));
  Program program;
  for (const Staging staging : {Staging::all, Staging::loops, Staging::operands}) {
    const Pipeline pipeline = split_pipeline(kernel, target, staging);
    ir::verify(pipeline.consumer);
    if (pipeline.producer) ir::verify(*pipeline.producer);
    program = generate(pipeline, target);
    if (program.shared_bytes > target.shared_memory) continue;
    for (const std::vector<Remark>& more : {pipeline.remarks, slow_dots(optimized, target)})
      program.remarks.insert(program.remarks.end(), more.begin(), more.end());
    return program;
  }
  throw ResourceError(StrCat(place_of(kernel.parallel_loop()), ": ", kernel.name, ": its tiles need ",
                             program.shared_bytes, " bytes of shared memory, and ", target.architecture,
                             " has ", target.shared_memory, "; use smaller ones"));
}

}  // namespace weft::jit::cuda
