#include "weft/jit/cuda/emit/overlap.h"

#include <algorithm>
#include <ranges>
#include <span>

namespace weft::jit::cuda {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

constexpr int kWordBytes = 4;
/// The most words that a thread takes from the next instance's prologue.
constexpr int kMostAhead = 16;
/// The registers that a main loop needs for addresses and counters.
constexpr int kLoopRegisters = 16;
constexpr int kRegistersOfARound = kStoreBufferBytes / kLanes / kWordBytes;

int words_of(const Emitter& e, Value value, const Layout& layout) {
  return static_cast<int>(ceil_div(layout.register_count() * size_of(e.type(value).dtype), kWordBytes));
}

}  // namespace

std::optional<Overlap> Overlap::plan(Emitter& e) {
  if (e.is_producer || !e.kernel.schedule.persistent || e.block.teams > 1 || e.block.consumer_registers == 0)
    return std::nullopt;
  Overlap overlap(e);
  if (!overlap.find_loop() || !overlap.find_prologue() || !overlap.choose_stores()) return std::nullopt;
  return overlap;
}

bool Overlap::find_loop() {
  const auto is_light = [&](const Op& op) {
    return ir::is_pointwise(op.kind) ||
           (op.kind == OpKind::load && e_.kernel.parameter(op).kind == ir::Parameter::Kind::in);
  };
  const auto first = std::ranges::find_if_not(body().ops, is_light);
  if (first == body().ops.end() || first->kind != OpKind::for_loop) return false;
  loop_ = &*first;
  const std::vector<Op>& ops = loop_->regions[0].ops;
  const auto is_branch = [](const Op& op) { return ir::is_control_flow(op.kind); };
  if (std::ranges::count(ops, OpKind::dot, &Op::kind) != 1 || std::ranges::any_of(ops, is_branch))
    return false;
  dot_ = &*std::ranges::find(ops, OpKind::dot, &Op::kind);
  // Consumers that compute the left operand have no time to spare.
  return e_.is_wgmma(*dot_) && e_.block.pipeline.shared.contains(dot_->operands[0]);
}

bool Overlap::find_prologue() {
  std::set<Value> for_prologue;
  std::set<Value> for_the_rest;
  std::vector<Value> results{body().parameters[0]};
  for (const Op& op : std::views::reverse(body().ops)) {
    const bool ahead = &op < loop_ && (op.kind == OpKind::load || e_.type(op.result()).elements() == 1 ||
                                       for_prologue.contains(op.result()));
    (ahead ? for_prologue : for_the_rest).merge(values_read(op));
    if (!ahead) continue;
    prologue_.insert(prologue_.begin(), &op);
    if (for_the_rest.contains(op.result())) results.push_back(op.result());
  }
  for (const Value value : results) {
    for (const Layout& layout : e_.layouts.wanted(value))
      ahead_.push_back({value, layout, e_.fresh_name("w")});
  }
  return words_ahead() <= kMostAhead;
}

int Overlap::words_ahead() const {
  int words = 0;
  for (const Saved& saved : ahead_) words += words_of(e_, saved.value, saved.layout);
  return words;
}

bool Overlap::choose_stores() {
  int spare = e_.block.consumer_registers - kLoopRegisters - 2 * words_ahead();
  // Any other carried value is computed anew while its old one is still in use.
  for (const Value result : loop_->results) {
    const bool is_sum = e_.type(result) == e_.type(dot_->result());
    spare -= (is_sum ? 1 : 2) * words_of(e_, result, *e_.layouts.home(result));
  }
  const int room = std::max(spare, 0) / kRegistersOfARound;
  int later_rounds = 0;
  for (const Op* op = &body().ops.back(); op != loop_; --op) {
    if (!op->writes_view() || !op->results.empty()) continue;
    const Layout layout = e_.layouts.of(*op).front();
    const int rounds = tma_write_rounds(e_, *op, layout);
    if (rounds > 0 && later_rounds < room) {
      Store store{op, std::max(later_rounds + rounds - room, 0), rounds};
      for (size_t i = 0; i < op->operands.size(); ++i)
        store.operands.push_back(
            {op->operands[i], e_.layouts.operand(*op, i, layout).value(), e_.fresh_name("w")});
      stores_.insert(stores_.begin(), std::move(store));
    }
    later_rounds += rounds;
  }
  // An epilogue that stores much more needs the registers that the next instance's prologue would take.
  return later_rounds > 0 && later_rounds <= 2 * room;
}

bool Overlap::defers(const Op& op) const { return std::ranges::count(stores_, &op, &Store::op) > 0; }

void Overlap::save(const Saved& saved) {
  const int count = saved.layout.register_count();
  const Registers elements =
      e_.define(e_.type(saved.value).dtype, count,
                e_.held(saved.value, saved.layout).renumbered(saved.layout.packing_order())["i"]);
  e_.out.line("to_words<", count, ">(", saved.words, ", &", elements[0], ");");
}

void Overlap::restore(const Saved& saved) {
  const int count = saved.layout.register_count();
  const Registers elements = e_.declare(e_.type(saved.value).dtype, count);
  e_.out.line("from_words<", count, ">(&", elements[0], ", ", saved.words, ");");
  e_.hold(saved.value, saved.layout,
          elements.renumbered(invert(saved.layout.packing_order(), ir::log2_of(count))));
}

void Overlap::emit_setup() {
  const auto declare = [&](const Saved& saved, const char* initializer) {
    e_.out.line("u32 ", saved.words, "[", words_of(e_, saved.value, saved.layout), "]", initializer, ";");
  };
  for (const Saved& saved : ahead_) declare(saved, " = {}");
  for (const Store& store : stores_) {
    for (const Saved& saved : store.operands) declare(saved, "");
  }
  e_.out.line("u32 tasks = 1;");
  e_.out.line("bool has_next;");
  e_.with_own_values([&] { emit_prologue("0"); });
}

void Overlap::emit_start() {
  e_.out.line("const bool active = has_next;");
  e_.out.line("u32 task = 0;");
  for (const Saved& saved : ahead_) restore(saved);
}

void Overlap::emit_prologue(const std::string& round) {
  const std::string found = emit_instance(e_, round);
  e_.out.line("has_next = ", found, ";");
  const auto exists = e_.out.block("if (has_next)");
  for (const Op* op : prologue_) emit_operation(e_, *op);
  for (const Saved& saved : ahead_) save(saved);
}

void Overlap::emit_task() {
  const auto tasks = e_.out.block("switch (task++)");
  int number = 0;
  const auto add_case = [&](const std::function<void()>& emit) {
    const auto scope = e_.out.block("case ", number++, ":");
    e_.with_own_values(emit);
    e_.out.line("break;");
  };
  add_case([&] { emit_prologue("round + 1"); });
  for (const Store& store : stores_) {
    for (int round = store.first_deferred; round < store.rounds; ++round) {
      add_case([&] {
        for (const Saved& saved : store.operands) restore(saved);
        emit_tma_write(e_, *store.op, e_.layouts.of(*store.op).front(), round, round + 1);
      });
    }
  }
}

void Overlap::emit_next_task() {
  const auto pending = e_.out.block("if (task < tasks)");
  emit_task();
}

void Overlap::emit_remaining_tasks() {
  e_.out.line("#pragma unroll 1");
  const auto pending = e_.out.block("while (task < tasks)");
  emit_task();
}

void Overlap::emit_exit() {
  e_.out.line("if (!active) break;");
  int tasks = 1;
  for (const Store& store : stores_) tasks += store.rounds - store.first_deferred;
  e_.out.line("tasks = ", tasks, ";");
}

void Overlap::emit_deferral(const Op& op) {
  const Store& store = *std::ranges::find(stores_, &op, &Store::op);
  emit_tma_write(e_, op, e_.layouts.of(op).front(), 0, store.first_deferred);
  for (const Saved& saved : store.operands) save(saved);
}

}  // namespace weft::jit::cuda
