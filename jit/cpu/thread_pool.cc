#include "weft/jit/cpu/thread_pool.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <system_error>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/environment.h"

namespace weft::jit::cpu {
namespace {

/// Long enough to bridge the gap between two launches of a training step.
constexpr std::chrono::microseconds kSpinTime{200};

/// Returns once `word` differs from `old`. Yielding gives way to any thread that has real work.
void await_change(const std::atomic<uint32_t>& word, uint32_t old) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (word == old && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  word.wait(old);
}

}  // namespace

int default_thread_count() {
  if (const std::string text = environment("WEFT_CPU_THREADS"); !text.empty()) {
    int count = 0;
    if (absl::SimpleAtoi(text, &count) && count >= 1 && count <= kMaxThreads) return count;
    throw ValueError(
        absl::StrCat("WEFT_CPU_THREADS is \"", text, "\", needs a number from 1 to ", kMaxThreads));
  }
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

int64_t ThreadPool::Worker::next(void* worker, int64_t count) {
  Worker& self = *static_cast<Worker*>(worker);
  const int shares = self.share_count_;
  for (; self.shares_finished_ < shares; ++self.shares_finished_) {
    const int share = (self.number_ + self.shares_finished_) % shares;
    const int64_t instance =
        count * share / shares + self.shares_[share].taken.fetch_add(1, std::memory_order_relaxed);
    if (instance < count * (share + 1) / shares) return instance;
  }
  return -1;
}

ThreadPool::ThreadPool(int size) { start(size); }
ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::resize(int size) {
  stop();
  start(size);
}

void ThreadPool::start(int size) {
  stopping_ = false;
  shares_ = std::vector<Worker::Share>(size);
  try {
    for (int number = 1; number < size; ++number) threads_.emplace_back([this, number] { serve(number); });
  } catch (const std::system_error& error) {
    stop();
    throw DeviceError(absl::StrCat("cpu: cannot start ", size, " threads: ", error.code().message(),
                                   "; WEFT_CPU_THREADS can ask for fewer"));
  }
}

void ThreadPool::stop() {
  stopping_ = true;
  ++launches_;
  launches_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void ThreadPool::run(const Task& task, int64_t max_instances) {
  std::unique_lock lock(in_use_, std::defer_lock);
  if (max_instances == 1 || threads_.empty() || !lock.try_lock()) {
    Worker::Share everything;
    Worker alone(0, &everything, 1);
    return task.run(alone);
  }
  for (Worker::Share& share : shares_) share.taken.store(0, std::memory_order_relaxed);
  task_ = &task;
  ++launches_;
  launches_.notify_all();
  Worker caller(0, shares_.data(), size());
  task.run(caller);

  // A helper counts itself in before it looks for the task, so none can start on it after this.
  task_ = nullptr;
  for (uint32_t helping = helping_; helping != 0; helping = helping_) await_change(helping_, helping);
}

void ThreadPool::serve(int number) {
  for (uint32_t seen = 0; !stopping_;) {
    await_change(launches_, seen);
    seen = launches_;
    ++helping_;
    if (const Task* task = task_) {
      Worker helper(number, shares_.data(), size());
      task->run(helper);
    }
    --helping_;
    helping_.notify_all();
  }
}

}  // namespace weft::jit::cpu
