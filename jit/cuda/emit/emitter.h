// The state of code generation for one role, the producer or the consumers. Each source file here turns one
// family of operations into code.
//
// Generated code can rely on `tid` and `warp`, the thread's and the warp's number within its team; `team`;
// `round`, the count of instances that the block has begun; `scratch`, an offset in shared memory; and, in
// consumers, the variable `opaque_zero`.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/jit/cuda/emit/source.h"
#include "weft/jit/cuda/layout/assign_layouts.h"
#include "weft/jit/cuda/layout/shared_memory.h"
#include "weft/jit/cuda/layout/tensor_map.h"
#include "weft/jit/cuda/passes/pipeline.h"

namespace weft::jit::cuda {

/// What both roles share.
struct BlockState {
  const Target& target;
  const Pipeline& pipeline;
  const SharedPlan& shared;
  /// Sets of consumer warps that run their own instances: 2 for ping-pong.
  int teams;
  /// The registers of each of the consumers' threads, if they take over the producer's, and otherwise 0.
  int consumer_registers = 0;

  SharedNeeds needs;
  std::vector<TensorMapPlan> tensor_maps;
  /// Device functions that were generated on demand, by name.
  std::map<std::string, std::string> functions;
  std::vector<Remark> remarks;
};

/// A wgmma that has been issued and not yet waited for.
struct WgmmaInFlight {
  /// -1 once a later dot has taken over its accumulator.
  ir::Value result;
  Registers accumulator;
  std::set<int> channels_read;
  /// Channels to release when it is done.
  std::vector<int> releases;
  /// For one from a loop's previous iteration, the condition that there was one.
  std::string earlier_iteration;
};

class Overlap;

class Emitter {
 public:
  Emitter(BlockState& block, bool is_producer);

  [[nodiscard]] const ir::Type& type(ir::Value value) const { return kernel.type(value); }
  [[nodiscard]] int threads() const { return warps * kLanes; }
  [[nodiscard]] bool is_wgmma(const ir::Op& op) const {
    return op.kind == ir::OpKind::dot &&
           matrix_instruction(kernel, op, warps, block.target).unit == MatrixUnit::wgmma;
  }

  /// Whether `op` stands directly in the parallel loop, and so runs once for each instance.
  [[nodiscard]] bool is_outermost(const ir::Op& op) const;

  /// Declares uninitialised registers.
  Registers declare(DType dtype, int count);
  /// Declares registers and gives each the value of `expression`, in which `i` is its number.
  Registers define(DType dtype, int count, const std::string& expression);
  void assign(const Registers& to, int count, const std::string& expression);
  std::string fresh_name(const char* prefix) { return StrCat(prefix, next_name_++); }

  void hold(ir::Value value, const Layout& layout, Registers registers);
  /// Runs `emit` for code that may define values anew, and afterwards holds the earlier ones again.
  void with_own_values(const std::function<void()>& emit);
  [[nodiscard]] const Registers& held(ir::Value value, const Layout& layout) const;
  /// An operand of `op`, run in `layout`. That of a rearrangement or an access is numbered like `layout`.
  [[nodiscard]] Registers operand(const ir::Op& op, size_t i, const Layout& layout) const;
  /// The name of a value of one element.
  [[nodiscard]] std::string scalar(ir::Value value) const;

  /// An expression for bits of the index of the element in register `number`, moved by `map`.
  [[nodiscard]] static std::string coordinate(const Layout& layout, const std::string& number,
                                              const BitMap& map);

  /// Waits for the team's other threads, and orders their memory accesses.
  void synchronize();
  void need_scratch(int bytes);
  /// The name of the kernel's parameter for this map.
  std::string tensor_map(const TensorMapPlan& plan);

  BlockState& block;
  const bool is_producer;
  const ir::Kernel& kernel;
  const int warps;
  const std::vector<Fact> facts;
  const std::vector<int> uses;
  const std::vector<const ir::Op*> definitions;
  const Layouts layouts;
  /// See steady_operands.h.
  const std::set<ir::Value> steady_dots;
  /// The values that a `lookup` reads.
  const std::set<ir::Value> tables;
  Source out{2};

  /// Set while the parallel loop is emitted, if its instances overlap.
  Overlap* overlap = nullptr;
  /// Oldest first.
  std::deque<WgmmaInFlight> in_flight;
  /// The `InOut` parameters that were read, and written, since the team last synchronised.
  std::set<int> unordered_reads;
  std::set<int> unordered_writes;
  /// The calls of `synchronize` so far.
  int synchronizations = 0;

 private:
  std::map<ir::Value, std::vector<std::pair<Layout, Registers>>> held_;
  int next_name_ = 0;
};

// control.cc
void emit_region(Emitter& e, const ir::Region& region);
void emit_operation(Emitter& e, const ir::Op& op);
/// Makes the parallel loop's parameter the block's instance of that round. Gives the condition that it
/// exists.
std::string emit_instance(Emitter& e, const std::string& round);

// values.cc: sources, elementwise operations and rearrangements, all within a thread.
Registers emit_value(Emitter& e, const ir::Op& op, const Layout& layout);

// exchange.cc: operations in which threads trade values.
Registers emit_conversion(Emitter& e, DType dtype, const Registers& from, const Layout& layout,
                          const Layout& wanted);
/// A reduction or a scan.
std::vector<Registers> emit_combination(Emitter& e, const ir::Op& op, const Layout& layout);
Registers emit_lookup(Emitter& e, const ir::Op& op, const Layout& layout);
Registers emit_histogram(Emitter& e, const ir::Op& op, const Layout& layout);

// shared.cc: between registers and shared memory.
struct SharedPlace {
  /// An expression for the byte offset.
  std::string base;
  SharedTile tile;
};
/// The registers whose number, masked, equals `value`.
struct RegisterSubset {
  int mask = 0;
  int value = 0;
};
enum class Direction : uint8_t { read, write };
void emit_transfer(Emitter& e, Direction direction, DType dtype, const Registers& registers,
                   const Layout& layout, const SharedPlace& place, RegisterSubset subset = {});
/// The byte offset of the element in register `number`.
std::string shared_offset(const SharedPlace& place, const Layout& layout, const std::string& number);

// global.cc: between registers and global memory.
Registers emit_load(Emitter& e, const ir::Op& op, const Layout& layout);
void emit_write(Emitter& e, const ir::Op& op, const Layout& layout);
/// Declares `address` and `inside` for the element in register `i`.
void emit_address(Emitter& e, const ir::Op& op, const Layout& layout);
/// The elements that one instruction moves. It leaves a remark if they are too few.
int piece_length(Emitter& e, const ir::Op& op, const Layout& layout);
/// Call it before an access, since other threads may hold the elements of an earlier one to the same view.
void keep_program_order(Emitter& e, const ir::Op& op);

// atomic.cc
/// An expression that updates the element at `address` with register `i` of the operands.
std::string atomic_call(Emitter& e, const ir::Op& op, const Layout& layout);
Registers emit_fetching_atomic(Emitter& e, const ir::Op& op, const Layout& layout);

// log.cc: what `print` needs besides stores.
Registers emit_reserve(Emitter& e, const ir::Op& op);

// tma.cc
/// The producer's first `senders` warps share the tile's panels.
void emit_tma_load(Emitter& e, const ir::Op& send, const SharedPlace& place, const std::string& barrier,
                   int senders);
/// The store buffers that each warp fills for the write, one in each round. It is 0 if TMA does not suit it.
int tma_write_rounds(const Emitter& e, const ir::Op& op, const Layout& layout);
void emit_tma_write(Emitter& e, const ir::Op& op, const Layout& layout, int first_round, int end_round);

// channel.cc: the rings between producer and consumers.
void emit_send(Emitter& e, const ir::Op& op, const Layout& layout);
void emit_receive(Emitter& e, const ir::Op& op);
/// Where a consumer's SharedValue lies in the current stage.
SharedPlace received_place(const Emitter& e, ir::Value value);
/// `step` is an expression for the stage's position in the channel.
std::string release_statement(const Emitter& e, int channel, const std::string& step);
/// Releases the channel's current stage.
void emit_release(Emitter& e, int channel);
/// The variable that counts a channel's stages.
std::string step_of(const Emitter& e, int channel);
/// Before a loop of the producer, finds out whether the other block of a pair will load the same tiles.
void emit_pair_comparison(Emitter& e, const ir::Region& body);
/// The two halves of the ping-pong handshake, around the loop that uses nested channels.
void emit_await_turn(Emitter& e);
void emit_pass_turn(Emitter& e);

// stagger.cc
/// Two dots of a loop's body. The follower's left operand comes from the leader or one before it.
struct Stagger {
  const ir::Op* leader = nullptr;
  const ir::Op* follower = nullptr;
};
/// Has neither unless the schedule asks and the loop suits. Its body must not synchronize the team.
Stagger find_stagger(const Emitter& e, const ir::Region& body);
/// Before the loop, after the leader, before the follower, and after the loop.
void emit_stagger_start(Emitter& e);
void emit_stagger_pass(Emitter& e);
void emit_stagger_wait(Emitter& e);
void emit_stagger_end(Emitter& e);

// dot.cc
Registers emit_dot(Emitter& e, const ir::Op& op, const Layout& layout);
/// Waits for the dots in flight up to the last that is `needed`, and releases the stages that they read.
void wait_for(Emitter& e, const std::function<bool(const WgmmaInFlight&)>& needed);
inline void wait_for_all(Emitter& e) {
  wait_for(e, [](const WgmmaInFlight& /*wgmma*/) { return true; });
}

}  // namespace weft::jit::cuda
