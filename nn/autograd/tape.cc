#include "weft/nn/autograd/tape.h"

#include <utility>

#include "weft/dsl/error.h"

namespace weft::nn {
namespace {

thread_local Tape* innermost = nullptr;

}  // namespace

Tape::Pause::Pause() : paused_(std::exchange(innermost, nullptr)) {}
Tape::Pause::~Pause() { innermost = paused_; }

Tape::Tape() : outer_(std::exchange(innermost, this)) {}
Tape::~Tape() { innermost = outer_; }

void Tape::backward() {
  while (!steps_.empty()) {
    const std::function<void()> step = std::move(steps_.back());
    steps_.pop_back();
    step();
  }
}

void Tape::record(std::function<void()> step) {
  if (!recording()) throw ValueError("Tape::record: this thread has no tape; ask Tape::tracks first");
  innermost->steps_.push_back(std::move(step));
}

bool Tape::recording() { return innermost != nullptr; }

}  // namespace weft::nn
