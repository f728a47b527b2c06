// A small run of six steps, for the tests of stopping, saving and resuming.
#pragma once

#include <filesystem>
#include <functional>
#include <sstream>
#include <string>
#include <tuple>
#include <utility>

#include "weft/tests/support/ranks.h"
#include "weft/tests/train/program.h"

namespace weft::test {

inline Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

inline std::string bytes_of(const nn::Path& path) {
  const nn::MappedFile file(path);
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

class Runs : public Program {
 protected:
  /// Five rows, so that with two to a step the second pass starts at step 4.
  [[nodiscard]] std::string five_rows(int first = 1) const {
    std::string rows;
    for (int row = 0; row < 5; ++row) {
      rows += R"({"input_ids": [)" + std::to_string(first + row);
      for (int token = 1; token < 8 + row; ++token) rows += "," + std::to_string(10 + row + token);
      rows += "]}\n";
    }
    return file("rows-" + std::to_string(first) + ".jsonl", rows);
  }

  /// The command line of the six steps. Later flags override earlier ones.
  [[nodiscard]] Words six_steps_with(const Words& more = {}) const {
    return Words{"train", "--model", model_, "--device", "cpu", "--out", out_} + six_steps_ + more;
  }

  [[nodiscard]] Outcome resume(const Words& more = {}) const {
    return weft(Words{"train", "--resume", "--out", out_} + more);
  }

  /// All of a run that must not depend on where it was stopped.
  [[nodiscard]] auto result() const {
    return std::tuple(
        logged("step"), logged("loss"), logged("grad_norm"), logged("lr"), logged("tokens"),
        std::hash<std::string>()(bytes_of(out_ / "checkpoints/step-00000006/rank-00000.safetensors")),
        std::filesystem::exists(out_ / "model"));
  }

  /// As if the run had been killed while it saved its last checkpoint.
  void undo_the_end(const std::string& checkpoint = "step-00000006") const {
    std::filesystem::rename(out_ / "checkpoints" / checkpoint,
                            out_ / "checkpoints" / (checkpoint + ".partial"));
    std::filesystem::remove_all(out_ / "model");
  }

  Words six_steps_{"--data",   five_rows(), "--seq", "12",   "--batch",      "2", "--steps", "6",
                   "--warmup", "2",         "--lr",  "1e-2", "--save-every", "4", "--seed",  "3"};
};

/// Runs the program as one rank of `world`, and calls `event` once it has reported its first step.
inline Outcome weft_with_event(const Words& words, std::function<void()> event,
                               const distributed::Communicator& world = {}) {
  struct Watcher : std::stringbuf {
    int sync() override {
      if (event && str().find("  loss ") != std::string::npos) std::exchange(event, nullptr)();
      return 0;
    }
    std::function<void()> event;
  } watcher;
  watcher.event = std::move(event);
  std::ostringstream results;
  std::ostream notes(&watcher);
  const int status = train::run_program(words, {results, notes, false, world});
  return {status, results.str(), watcher.str()};
}

inline void succeed_on(int ranks, const Words& words) {
  on_ranks(ranks,
           [&](const distributed::Communicator& world) { succeed(weft_with_event(words, {}, world)); });
}

}  // namespace weft::test
