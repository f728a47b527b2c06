// Regions, loops and branches, and the bookkeeping of dots that run on across them.
#include <algorithm>
#include <functional>
#include <span>

#include "weft/dsl/error.h"
#include "weft/jit/cuda/emit/emitter.h"
#include "weft/jit/cuda/emit/overlap.h"

namespace weft::jit::cuda {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;
using Tuple = std::vector<Registers>;

void wait_for_operands(Emitter& e, const Op& op) {
  if (e.in_flight.empty()) return;
  if (ir::is_control_flow(op.kind) &&
      (op.kind != OpKind::branch || contains(op, OpKind::dot) || contains(op, OpKind::receive))) {
    return wait_for_all(e);
  }
  std::set<Value> needed = values_read(op);
  // The tensor cores order dots that add to one accumulator.
  if (e.is_wgmma(op) && e.uses[op.operands[2]] == 1) needed.erase(op.operands[2]);
  wait_for(e, [&](const WgmmaInFlight& wgmma) { return needed.contains(wgmma.result); });
}

/// Records a value in its own layout, and converts it to the others that are wanted.
void provide(Emitter& e, Value value, const Registers& registers) {
  const Layout& home = *e.layouts.home(value);
  e.hold(value, home, registers);
  for (const Layout& layout : e.layouts.wanted(value)) {
    if (layout == home) continue;
    wait_for(e, [&](const WgmmaInFlight& wgmma) { return wgmma.result == value; });
    e.hold(value, layout, emit_conversion(e, e.type(value).dtype, registers, home, layout));
  }
}

/// The assembler would compute a table of constants anew in each iteration of a loop that looks up in it. It
/// cannot repeat a shuffle.
Registers settled(Emitter& e, Value value, const Layout& layout, const Registers& registers) {
  if (!e.tables.contains(value) || layout.register_count() > 1) return registers;
  return e.define(e.type(value).dtype, 1, StrCat("__shfl_sync(~0u, ", registers[0], ", tid)"));
}

/// The variables behind the results of a loop or a branch.
class Carried {
 public:
  Carried(Emitter& e, const Op& op) : e_(e), op_(op) {
    for (const Value result : op.results)
      variables_.push_back(e.declare(e.type(result).dtype, layout(result).register_count()));
  }

  [[nodiscard]] const Registers& operator[](size_t i) const { return variables_[i]; }

  /// Assigns the last of `values`, all at once: one may be a view of another's variable.
  void assign(const ir::Values& values) {
    Tuple copies;
    for (size_t i = 0; i < variables_.size(); ++i) {
      const Layout& home = layout(op_.results[i]);
      const Registers& source = e_.held(std::span(values).last(variables_.size())[i], home);
      const bool aliases = std::ranges::count(variables_, source.name, &Registers::name) > 0;
      copies.push_back(aliases ? e_.define(e_.type(op_.results[i]).dtype, home.register_count(), source["i"])
                               : source);
    }
    for (size_t i = 0; i < variables_.size(); ++i)
      e_.assign(variables_[i], layout(op_.results[i]).register_count(), copies[i]["i"]);
  }

  /// Makes the variables the last of `values`.
  void provide_as(const ir::Values& values) {
    for (size_t i = 0; i < variables_.size(); ++i)
      provide(e_, std::span(values).last(variables_.size())[i], variables_[i]);
  }

 private:
  [[nodiscard]] const Layout& layout(Value result) const { return *e_.layouts.home(result); }

  Emitter& e_;
  const Op& op_;
  Tuple variables_;
};

/// What a loop does around single operations of its body.
struct Hooks {
  Stagger stagger;
  /// The dot that the next of the overlap's tasks follows.
  const Op* before_task = nullptr;
};

void emit_operations(Emitter& e, const ir::Region& region, const Hooks& hooks = {});

/// The channels that move one stage each time that a region runs.
std::set<int> own_channels(const Emitter& e, const ir::Region& region) {
  std::set<int> channels;
  for (const Op& op : region.ops) {
    if (op.kind == OpKind::send || op.kind == OpKind::receive)
      channels.insert(e.block.pipeline.slots[op.attribute(0)].channel);
  }
  std::erase_if(channels, [&](int channel) { return e.block.pipeline.is_guest(channel); });
  return channels;
}

void advance_channels(Emitter& e, const ir::Region& region) {
  for (const int channel : own_channels(e, region)) e.out.line("++", step_of(e, channel), ";");
}

/// A loop's body follows its own previous iteration, as well as what came before the loop.
void assume_earlier_iteration(Emitter& e, const ir::Region& body) {
  ir::walk(body, [&](const Op& op) {
    if (op.access.parameter >= 0)
      (op.writes_view() ? e.unordered_writes : e.unordered_reads).insert(op.access.parameter);
  });
}

/// Runs `emit` for code that may be skipped, so that no barrier in it counts afterwards.
void optionally(Emitter& e, const std::function<void()>& emit) {
  std::set<int> reads = e.unordered_reads;
  std::set<int> writes = e.unordered_writes;
  emit();
  e.unordered_reads.merge(reads);
  e.unordered_writes.merge(writes);
}

class CountedLoop {
 public:
  CountedLoop(Emitter& e, const Op& op)
      : e_(e),
        op_(op),
        body_(op.regions[0]),
        carried_(e, op),
        counter_(e.fresh_name("k")),
        overlap_(e.overlap != nullptr && &e.overlap->loop() == &op ? e.overlap : nullptr),
        begin_(e.scalar(op.operands[0])),
        end_(e.scalar(op.operands[1])) {}

  /// Its last dots may still be in flight afterwards.
  void emit() {
    if (e_.is_producer) emit_pair_comparison(e_, body_);
    if (overlap_ != nullptr)
      end_ = e_.define(e_.type(op_.operands[1]).dtype, 1, StrCat("active ? ", end_, " : ", begin_)).name;
    carried_.assign(op_.operands);
    // What is in flight at the top of the body is what was at its end, which a trial run shows.
    if (contains(op_, OpKind::dot)) {
      const size_t length = e_.out.text().size();
      const int synchronizations = e_.synchronizations;
      optionally(e_, [&] { emit_loop(); });
      e_.out.text().resize(length);
      if (e_.synchronizations == synchronizations) stagger_ = find_stagger(e_, body_);
    }
    if (stagger_.leader != nullptr) emit_stagger_start(e_);
    optionally(e_, [&] { emit_loop(); });
    if (stagger_.leader != nullptr) emit_stagger_end(e_);

    for (WgmmaInFlight& wgmma : e_.in_flight) {
      wgmma.result =
          op_.results[std::ranges::find(body_.parameters, wgmma.result) - body_.parameters.begin() - 1];
      wgmma.earlier_iteration = StrCat(begin_, " < ", end_);
    }
    if (overlap_ != nullptr) {
      overlap_->emit_remaining_tasks();
      wait_for_all(e_);
      overlap_->emit_exit();
    }
    carried_.provide_as(op_.results);
  }

 private:
  /// The position among the carried values of a dot that only ever adds to its own result.
  [[nodiscard]] std::optional<size_t> accumulator_position(Value result) const {
    const size_t position = std::ranges::find(body_.yields, result) - body_.yields.begin();
    if (position == body_.yields.size() || e_.uses[result] != 1) return std::nullopt;
    const Value parameter = body_.parameters[position + 1];
    const auto dot =
        std::ranges::find_if(body_.ops, [&](const Op& op) { return op.results == ir::Values{result}; });
    if (dot == body_.ops.end() || dot->kind != OpKind::dot || dot->operands[2] != parameter ||
        e_.uses[parameter] != 1 || e_.layouts.home(parameter) != e_.layouts.home(result))
      return std::nullopt;
    // The next iteration would overwrite an operand in registers while it is being read.
    if (!e_.block.pipeline.shared.contains(dot->operands[0])) return std::nullopt;
    return position;
  }

  void emit_loop() {
    const Value counter = body_.parameters[0];
    const std::string type = c_type(e_.type(counter).dtype);
    if (contains(op_, OpKind::receive) || contains(op_, OpKind::send)) e_.out.line("#pragma unroll 1");
    const auto loop = e_.out.block("for (", type, " ", counter_, " = ", begin_, "; ", counter_, " < ", end_,
                                   "; ", counter_, " += ", op_.attributes[0], ")");
    assume_earlier_iteration(e_, body_);
    provide(e_, counter, {counter_});
    carried_.provide_as(body_.parameters);
    // A task should not delay the release of the previous stage, if the dot stays in flight beyond that.
    const bool task_ends_body = overlap_ != nullptr && accumulator_position(overlap_->dot().result());
    emit_operations(e_, body_,
                    {stagger_, overlap_ != nullptr && !task_ends_body ? &overlap_->dot() : nullptr});
    wait_for(e_, [&](const WgmmaInFlight& wgmma) {
      return !wgmma.earlier_iteration.empty() || !accumulator_position(wgmma.result);
    });
    if (task_ends_body) overlap_->emit_next_task();
    carried_.assign(body_.yields);
    advance_channels(e_, body_);
    for (WgmmaInFlight& wgmma : e_.in_flight) {
      const size_t position = *accumulator_position(wgmma.result);
      wgmma.result = body_.parameters[position + 1];
      wgmma.accumulator = carried_[position];
      wgmma.channels_read.clear();
      wgmma.earlier_iteration = StrCat(counter_, " != ", begin_);
    }
  }

  Emitter& e_;
  const Op& op_;
  const ir::Region& body_;
  Carried carried_;
  std::string counter_;
  Overlap* overlap_;
  std::string begin_;
  std::string end_;
  Stagger stagger_;
};

void emit_while(Emitter& e, const Op& op) {
  const ir::Region& body = op.regions[0];
  Carried carried(e, op);
  carried.assign(op.operands);
  const Registers again = e.define(boolean, 1, e.scalar(op.operands[0]));
  optionally(e, [&] {
    const auto loop = e.out.block("while (", again.name, ")");
    assume_earlier_iteration(e, body);
    carried.provide_as(body.parameters);
    emit_region(e, body);
    e.assign(again, 1, e.scalar(body.yields[0]));
    carried.assign(body.yields);
  });
  carried.provide_as(op.results);
}

void emit_branch(Emitter& e, const Op& op) {
  Carried carried(e, op);
  const auto untouched = std::exchange(e.in_flight, {});
  for (const ir::Region& region : op.regions) {
    optionally(e, [&] {
      const auto side =
          e.out.block(&region == op.regions.data() ? StrCat("if (", e.scalar(op.operands[0]), ")") : "else");
      emit_region(e, region);
      carried.assign(region.yields);
    });
  }
  e.in_flight = untouched;
  carried.provide_as(op.results);
}

void emit_parallel(Emitter& e, const Op& op) {
  const ir::Region& body = op.regions[0];
  const int teams = e.is_producer ? 1 : e.block.teams;
  const bool persistent = e.kernel.schedule.persistent;
  std::optional<Overlap> overlap = Overlap::plan(e);
  e.overlap = overlap ? &*overlap : nullptr;
  if (overlap) overlap->emit_setup();
  const auto loop = e.out.block(
      persistent ? StrCat("for (u32 round = ", teams > 1 ? "team" : "0", ";; round += ", teams, ")") : "do");
  if (overlap) {
    overlap->emit_start();
  } else {
    const std::string found = emit_instance(e, "round");
    e.out.line("if (!(", found, ")) break;");
  }
  if (persistent) {
    for (const int channel : own_channels(e, body)) e.out.line(step_of(e, channel), " = round;");
  }
  emit_region(e, body);
  e.overlap = nullptr;
}

void emit_control_flow(Emitter& e, const Op& op) {
  const bool takes_turns =
      e.is_outermost(op) && !e.is_producer && e.block.teams > 1 && contains(op, OpKind::receive);
  if (takes_turns) emit_await_turn(e);
  switch (op.kind) {
    case OpKind::for_loop: CountedLoop(e, op).emit(); break;
    case OpKind::while_loop: emit_while(e, op); break;
    case OpKind::branch: emit_branch(e, op); break;
    case OpKind::parallel:
      emit_parallel(e, op);
      if (!e.kernel.schedule.persistent) e.out.line("while (false);");
      break;
    default: throw InternalError("CUDA back end: not control flow");
  }
  // The other team's dots queue up behind this loop's last ones.
  if (takes_turns) emit_pass_turn(e);
  if (op.kind == OpKind::for_loop) wait_for_all(e);
}

Tuple emit_in_layout(Emitter& e, const Op& op, const Layout& layout) {
  switch (op.kind) {
    case OpKind::dot: return {emit_dot(e, op, layout)};
    case OpKind::lookup: return {emit_lookup(e, op, layout)};
    case OpKind::histogram: return {emit_histogram(e, op, layout)};
    case OpKind::reduce:
    case OpKind::scan: return emit_combination(e, op, layout);
    case OpKind::load: return {emit_load(e, op, layout)};
    case OpKind::atomic:
      if (!op.results.empty()) return {emit_fetching_atomic(e, op, layout)};
      [[fallthrough]];
    case OpKind::store: emit_write(e, op, layout); return {};
    case OpKind::reserve: return {emit_reserve(e, op)};
    case OpKind::send: emit_send(e, op, layout); return {};
    case OpKind::fetch: {
      const DType dtype = e.type(op.result()).dtype;
      const Registers registers = e.declare(dtype, layout.register_count());
      emit_transfer(e, Direction::read, dtype, registers, layout, received_place(e, op.operands[0]));
      return {registers};
    }
    default: return {emit_value(e, op, layout)};
  }
}

void release(Emitter& e, int channel) {
  const auto reader = std::find_if(e.in_flight.rbegin(), e.in_flight.rend(), [&](const WgmmaInFlight& wgmma) {
    return wgmma.channels_read.contains(channel);
  });
  if (reader == e.in_flight.rend()) {
    emit_release(e, channel);
  } else {
    reader->releases.push_back(channel);
  }
}

void emit_operations(Emitter& e, const ir::Region& region, const Hooks& hooks) {
  const std::map<int, const Op*> readers = e.block.pipeline.last_readers(region);
  for (const Op& op : region.ops) {
    if (e.overlap != nullptr && e.overlap->runs_ahead(op)) continue;
    if (&op == hooks.stagger.follower) emit_stagger_wait(e);
    emit_operation(e, op);
    if (&op == hooks.stagger.leader) emit_stagger_pass(e);
    if (&op == hooks.before_task) e.overlap->emit_next_task();
    for (const auto& [channel, reader] : readers) {
      if (reader == &op) release(e, channel);
    }
  }
}

}  // namespace

void emit_operation(Emitter& e, const Op& op) {
  wait_for_operands(e, op);
  if (ir::is_control_flow(op.kind)) return emit_control_flow(e, op);
  if (op.kind == OpKind::receive) return emit_receive(e, op);
  if (e.overlap != nullptr && e.overlap->defers(op)) return e.overlap->emit_deferral(op);
  for (const Layout& layout : e.layouts.of(op)) {
    const Tuple results = emit_in_layout(e, op, layout);
    for (size_t i = 0; i < results.size(); ++i) {
      if (e.layouts.home(op.results[i])) {
        provide(e, op.results[i], results[i]);
      } else {
        e.hold(op.results[i], layout, settled(e, op.results[i], layout, results[i]));
      }
    }
  }
}

std::string emit_instance(Emitter& e, const std::string& round) {
  const Op& parallel = e.kernel.parallel_loop();
  const Value parameter = parallel.regions[0].parameters[0];
  // A zigzag order evens out the load when the longest instances come first.
  const std::string zigzag =
      StrCat("u64(", round, ") * gridDim.x + ((", round, ") % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x)");
  const Registers instance =
      e.define(e.type(parameter).dtype, 1, e.kernel.schedule.persistent ? zigzag : "blockIdx.x");
  provide(e, parameter, instance);
  return StrCat(instance.name, " < ", e.scalar(parallel.operands[0]));
}

void emit_region(Emitter& e, const ir::Region& region) {
  emit_operations(e, region);
  wait_for_all(e);
  advance_channels(e, region);
}

}  // namespace weft::jit::cuda
