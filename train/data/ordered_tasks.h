#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <future>
#include <utility>

#include "weft/jit/cpu/thread_pool.h"

namespace weft::train {

/// Less text than this is encoded before a thread has started.
constexpr int kSmallTaskBytes = 4 << 10;

/// Runs tasks on all cores, and hands their results or errors to the caller's thread in order. Only a few
/// are held at a time.
template <class Result>
class OrderedTasks {
 public:
  explicit OrderedTasks(std::function<void(Result)> consume) : consume_(std::move(consume)) {}

  /// A task that `is_small` is not worth a thread.
  void add(std::function<Result()> task, bool is_small = false) {
    const bool here = is_small || threads_ == 1;
    running_.push_back(std::async(here ? std::launch::deferred : std::launch::async, std::move(task)));
    finish(threads_);
  }

  /// Consumes all but the last `left` tasks.
  void finish(size_t left = 0) {
    while (running_.size() > left) {
      std::future<Result> first = std::move(running_.front());
      running_.pop_front();
      consume_(first.get());
    }
  }

 private:
  size_t threads_ = jit::cpu::default_thread_count();
  std::function<void(Result)> consume_;
  std::deque<std::future<Result>> running_;
};

}  // namespace weft::train
