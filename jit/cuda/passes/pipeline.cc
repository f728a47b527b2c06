#include "weft/jit/cuda/passes/pipeline.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>
#include <utility>

#include "weft/jit/cuda/layout/matrix_instruction.h"
#include "weft/jit/cuda/layout/tensor_map.h"
#include "weft/jit/cuda/passes/access.h"
#include "weft/jit/cuda/passes/pairing.h"
#include "weft/jit/passes/dead_code.h"

namespace weft::jit::cuda {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

bool is_view(const Op& op) { return op.kind == OpKind::reshape || op.kind == OpKind::transpose; }

class Splitter {
 public:
  Splitter(const ir::Kernel& kernel, const Target& target, Staging staging)
      : kernel_(kernel),
        target_(target),
        staging_(staging),
        facts_(find_facts(kernel)),
        definitions_(ir::definitions(kernel)) {}

  Pipeline run() {
    choose_loads();
    if (consumers_work_in(producer()) != nullptr) unstage_steered_loads();
    // A tile that gives another's address has to be in the producer's registers, so it is not staged.
    const ir::Kernel trial = producer();
    ir::walk(trial.body, [&](const Op& op) {
      if (op.kind == OpKind::load) staged_.erase(op.result());
    });

    pipeline_.consumer = kernel_;
    rewrite_consumer(pipeline_.consumer.body, false);
    pipeline_.consumer = remove_dead_code(std::move(pipeline_.consumer));
    lodge_epilogue_tiles();
    if (!staged_.empty()) pipeline_.producer = producer();
    if (target_.features.clusters) pipeline_.multicasts = find_multicasts(pipeline_);
    return std::move(pipeline_);
  }

 private:
  struct Staged {
    int depth = 0;
    bool prefetch = false;
    int slot = -1;
  };

  [[nodiscard]] Transport transport(const Op& load) const {
    const ir::Type& type = kernel_.type(load.result());
    const bool fits_box =
        std::all_of(type.shape.begin(), type.shape.end() - 1, [](int64_t n) { return n <= kMaxBoxExtent; });
    // A few long rows would take a TMA instruction for every few hundred bytes.
    const bool is_flat =
        type.shape.back() * size_of(type.dtype) > kPanelBytes && type.elements() < 8 * type.shape.back();
    const int run =
        blocked_layout(type.elements(), kProducerWarps, vector_length(kernel_, facts_, load)).run_length();
    const bool can_copy = run * size_of(type.dtype) >= 4 && facts_[load.operands[0]].constant == 0;
    if (target_.features.tma && fits_box && !(is_flat && can_copy) && suits_tma(kernel_, facts_, load))
      return Transport::tma;
    return can_copy ? Transport::async_copy : Transport::registers;
  }

  void choose_loads() {
    bool pipelined = false;
    ir::walk(kernel_.body, [&](const Op& op) {
      pipelined = pipelined || (op.kind == OpKind::for_loop && op.attribute(1) > 0);
      if (op.kind != OpKind::dot) return;
      for (Value operand : {op.operands[0], op.operands[1]}) {
        while (definitions_[operand] != nullptr && is_view(*definitions_[operand]))
          operand = definitions_[operand]->operands[0];
        dot_operands_.insert(operand);
      }
    });
    choose_loads(kernel_.parallel_loop().regions[0], 0,
                 staging_ == Staging::all && pipelined && kernel_.schedule.persistent);
  }

  void choose_loads(const ir::Region& region, int stages, bool prefetch) {
    for (const Op& op : region.ops) {
      for (const ir::Region& nested : op.regions) {
        choose_loads(nested, op.kind == OpKind::for_loop && op.attribute(1) > 0 ? op.attribute(1) : stages,
                     false);
      }
      if (ir::writes_memory(op.kind)) written_.insert(op.access.parameter);
      if (op.kind != OpKind::load) continue;
      // Until an instance writes it, an `InOut` view is as constant as an `In`, unless instances share
      // writes.
      if (kernel_.parameter(op).kind != ir::Parameter::Kind::in &&
          (!prefetch || written_.contains(op.access.parameter) || shares_writes(kernel_)))
        continue;
      const ir::Type& type = kernel_.type(op.result());
      if (type.elements() == 1) continue;
      if ((stages > 0 && staging_ != Staging::operands) || dot_operands_.contains(op.result())) {
        staged_[op.result()] = {stages > 0 ? stages : 2};
      } else if (stages > 0) {
        add_once(pipeline_.remarks,
                 {Remark::Kind::lost_pipelining, place_of(op),
                  "shared memory has no room for this load to run ahead; use smaller tiles"});
      } else if (prefetch && type.rank() > 1 && transport(op) == Transport::tma) {
        staged_[op.result()] = {2, true};
      }
    }
  }

  /// An operation whose result `producer` needs, and which only the consumers can do.
  [[nodiscard]] const Op* consumers_work_in(const ir::Kernel& producer) const {
    const Op* found = nullptr;
    ir::walk_uses(producer.body, [&](Value value) {
      const Op* op = definitions_[value];
      if (op != nullptr &&
          (op->kind == OpKind::dot || op->kind == OpKind::atomic ||
           (op->kind == OpKind::load && kernel_.parameter(*op).kind != ir::Parameter::Kind::in)))
        found = op;
    });
    return found;
  }

  /// Leaves to the consumers each load that the producer could not reach without their work.
  void unstage_steered_loads() {
    std::map<Value, Staged> reachable;
    for (const auto& load : std::exchange(staged_, {})) {
      staged_ = {load};
      const Op* obstacle = consumers_work_in(producer());
      if (obstacle == nullptr) {
        reachable.insert(load);
        continue;
      }
      const char* what =
          obstacle->kind == OpKind::load ? "load of an InOut view" : ir::info(obstacle->kind).name;
      add_once(
          pipeline_.remarks,
          {Remark::Kind::lost_pipelining, place_of(*obstacle),
           absl::StrCat(
               "the load at ", place_of(*definitions_[load.first]),
               " does not run ahead, because its address, or the control flow around it, depends on this ",
               what)});
    }
    staged_ = std::move(reachable);
  }

  [[nodiscard]] ir::Kernel producer() const {
    ir::Kernel kernel = kernel_;
    rewrite_producer(kernel, kernel.body);
    return remove_dead_code(std::move(kernel));
  }

  void rewrite_producer(ir::Kernel& kernel, ir::Region& region) const {
    for (Op& op : std::exchange(region.ops, {})) {
      if (ir::writes_memory(op.kind)) continue;
      for (ir::Region& nested : op.regions) rewrite_producer(kernel, nested);
      if (op.kind == OpKind::load && staged_.contains(op.result())) {
        Op& send = region.ops.emplace_back(op);
        send.kind = OpKind::send;
        send.attributes = {staged_.at(op.result()).slot};
        send.results = {kernel.add_value(kernel.type(op.result()))};
      }
      region.ops.push_back(std::move(op));
    }
  }

  /// `open` is the channel that the load may join, or -1.
  Op to_receive(const Op& load, bool nested, int& open) {
    Staged& staged = staged_.at(load.result());
    if (open < 0 || pipeline_.channels[open].prefetch != staged.prefetch) {
      open = static_cast<int>(pipeline_.channels.size());
      const int depth = nested || kernel_.schedule.persistent ? staged.depth : 1;
      pipeline_.channels.push_back(
          {.depth = depth, .nested = nested, .prefetch = staged.prefetch, .ring = open});
    }
    Channel& channel = pipeline_.channels[open];
    const ir::Type& type = kernel_.type(load.result());
    const SharedTile tile = SharedTile::panels(type.shape, size_of(type.dtype));
    const bool in_tail = nested && tile.swizzle == 0 && tile.bytes() < kSharedAlignment;
    int& used = in_tail ? channel.tail_bytes : channel.stage_bytes;
    const auto offset = static_cast<int>(round_up(used, tile.swizzle > 0 ? kSharedAlignment : kPanelBytes));
    used = offset + tile.bytes();
    channel.slots.push_back(staged.slot = static_cast<int>(pipeline_.slots.size()));
    pipeline_.slots.push_back({open, offset, tile, transport(load), load.access.gathers(), in_tail});
    pipeline_.shared[load.result()] = {staged.slot, tile};
    return {.kind = OpKind::receive, .results = load.results, .attributes = {staged.slot}};
  }

  /// Whether `op` is a `dot` that can take operand `i` straight from its slot.
  [[nodiscard]] bool reads_in_place(const Op& op, size_t i) const {
    const auto shared = pipeline_.shared.find(op.operands[i]);
    if (op.kind != OpKind::dot || i == 2 || shared == pipeline_.shared.end()) return false;
    const ir::Kernel& kernel = pipeline_.consumer;
    const std::optional<int> axis = shared->second.tile.contiguous_axis(kernel.type(op.operands[i]).shape);
    return axis && matrix_instruction(kernel, op, kernel.schedule.warps, target_).reads_in_place(i, *axis);
  }

  void rewrite_consumer(ir::Region& region, bool nested) {
    ir::Kernel& kernel = pipeline_.consumer;
    auto& shared = pipeline_.shared;
    int open = -1;
    std::map<Value, Value> fetched;
    // A tile enters registers only just before its first use there.
    const auto fetch = [&](Value& value) {
      if (!shared.contains(value)) return;
      if (!fetched.contains(value)) {
        fetched[value] = kernel.add_value(kernel.type(value));
        region.ops.push_back({.kind = OpKind::fetch, .operands = {value}, .results = {fetched[value]}});
      }
      value = fetched[value];
      open = -1;
    };
    for (Op& op : std::exchange(region.ops, {})) {
      if (op.kind == OpKind::load && staged_.contains(op.result())) {
        op = to_receive(op, nested, open);
      } else if (is_view(op) && shared.contains(op.operands[0])) {
        const SharedValue& source = shared[op.operands[0]];
        shared[op.result()] = {source.slot, source.tile.seen_through(source_bits(kernel, op))};
      } else {
        for (size_t i = 0; i < op.operands.size(); ++i) {
          Value& operand = op.operands[i];
          if (!reads_in_place(op, i)) fetch(operand);
        }
        for (ir::Region& inner : op.regions) rewrite_consumer(inner, op.kind != OpKind::parallel);
        if (op.kind == OpKind::dot || !op.regions.empty() || ir::writes_memory(op.kind)) open = -1;
      }
      region.ops.push_back(std::move(op));
    }
    for (Value& value : region.yields) fetch(value);
  }

  /// Makes tiles that are loaded after a loop guests of its ring, as long as they fit and are used one at a
  /// time: those that are prefetched, and the operands of a further `dot`. So they cost the loop none of its
  /// stages.
  void lodge_epilogue_tiles() {
    if (kernel_.schedule.ping_pong) return;
    const ir::Region& body = pipeline_.consumer.parallel_loop().regions[0];
    const std::map<int, const Op*> readers = pipeline_.last_readers(body);
    const Channel* host = nullptr;
    const Op* busy_until = nullptr;
    for (const Op& op : body.ops) {
      if (op.kind == OpKind::for_loop && contains(op, OpKind::receive)) {
        const std::map<int, const Op*> own = pipeline_.last_readers(op.regions[0]);
        host = own.empty() ? nullptr : &pipeline_.channels[own.begin()->first];
        busy_until = &op;
      }
      if (op.kind != OpKind::receive || host == nullptr || &op <= busy_until) continue;
      const int number = pipeline_.slots[op.attribute(0)].channel;
      Channel& channel = pipeline_.channels[number];
      const auto by_tma = [&](int slot) { return pipeline_.slots[slot].transport == Transport::tma; };
      const bool is_further_step =
          readers.at(number)->kind == OpKind::dot && std::ranges::all_of(channel.slots, by_tma);
      if (!(channel.prefetch || is_further_step) || channel.stage_bytes > host->stage_bytes) continue;
      channel.ring = host->ring;
      busy_until = readers.at(number);
    }
  }

  const ir::Kernel& kernel_;
  const Target& target_;
  Staging staging_;
  std::vector<Fact> facts_;
  std::vector<const Op*> definitions_;
  std::set<Value> dot_operands_;
  std::set<int> written_;
  std::map<Value, Staged> staged_;
  Pipeline pipeline_;
};

}  // namespace

bool Pipeline::uses(int ring, Transport transport) const {
  return std::ranges::any_of(slots, [&](const Slot& slot) {
    return channels[slot.channel].ring == ring && slot.transport == transport;
  });
}

bool Pipeline::is_multicast(int slot) const {
  return std::ranges::count(multicasts, slot, &Multicast::slot) > 0;
}

std::map<int, const Op*> Pipeline::last_readers(const ir::Region& region) const {
  std::map<int, const Op*> readers;
  for (const Op& op : region.ops) {
    if (op.kind == OpKind::receive) readers[slots[op.attribute(0)].channel] = &op;
    for (const Value value : values_read(op)) {
      if (!shared.contains(value)) continue;
      const auto reader = readers.find(slots[shared.at(value).slot].channel);
      if (reader != readers.end()) reader->second = &op;
    }
  }
  return readers;
}

Pipeline split_pipeline(const ir::Kernel& kernel, const Target& target, Staging staging) {
  return Splitter(kernel, target, staging).run();
}

}  // namespace weft::jit::cuda
