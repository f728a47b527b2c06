// Software-pipelines the tile loop of a persistent GEMM.
//
// Between two main loops the tensor cores would idle while the consumers store one result and find their next
// tile, which takes a few divisions and dependent loads. Within a main loop, though, the consumers mostly
// wait. So that work is cut into tasks, and each iteration runs one while its wgmma is in flight:
//
// - Task 0 is the next instance's prologue: the scalars and the small loads before the main loop.
// - Each further task is one round of the previous instance's last TMA stores. Its data waits in the
//   registers that the main loop leaves free, which also spreads the writes over time.
//
// The tasks that a short loop leaves over follow it. A last round with an empty main loop runs the last
// stores.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "weft/jit/cuda/emit/emitter.h"

namespace weft::jit::cuda {

class Overlap {
 public:
  /// Gives nothing unless the consumers' instance is a light prologue, a loop over one wgmma, and an
  /// epilogue.
  static std::optional<Overlap> plan(Emitter& e);

  [[nodiscard]] const ir::Op& loop() const { return *loop_; }
  [[nodiscard]] const ir::Op& dot() const { return *dot_; }
  /// Whether task 0 runs `op`.
  [[nodiscard]] bool runs_ahead(const ir::Op& op) const { return std::ranges::count(prologue_, &op) > 0; }
  [[nodiscard]] bool defers(const ir::Op& op) const;

  /// Before the tile loop.
  void emit_setup();
  /// At the start of a round. It defines `active`, which tells whether the round has an instance.
  void emit_start();
  /// In the main loop, and after it.
  void emit_next_task();
  void emit_remaining_tasks();
  /// Once the main loop's last wgmma is done. It leaves the tile loop unless the round is `active`.
  void emit_exit();
  /// In the place of a store that it defers.
  void emit_deferral(const ir::Op& store);

 private:
  /// A value that passes from one round of the tile loop to the next, packed into words.
  struct Saved {
    ir::Value value;
    Layout layout;
    std::string words;
  };
  struct Store {
    const ir::Op* op;
    /// Its rounds from `first_deferred` to `rounds` are tasks.
    int first_deferred;
    int rounds;
    std::vector<Saved> operands;
  };

  explicit Overlap(Emitter& e) : e_(e) {}
  [[nodiscard]] const ir::Region& body() const { return e_.kernel.parallel_loop().regions[0]; }
  bool find_loop();
  bool find_prologue();
  bool choose_stores();
  [[nodiscard]] int words_ahead() const;
  void save(const Saved& saved);
  /// Makes the saved elements the value, from here on.
  void restore(const Saved& saved);
  void emit_prologue(const std::string& round);
  void emit_task();

  Emitter& e_;
  const ir::Op* loop_ = nullptr;
  const ir::Op* dot_ = nullptr;
  std::vector<const ir::Op*> prologue_;
  /// What the rest of the instance reads of the prologue.
  std::vector<Saved> ahead_;
  std::vector<Store> stores_;
};

}  // namespace weft::jit::cuda
