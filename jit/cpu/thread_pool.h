#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace weft::jit::cpu {

constexpr int kMaxThreads = 1024;

/// $WEFT_CPU_THREADS, or else the processors that this process may run on. Throws ValueError.
int default_thread_count();

/// Threads that help the caller through a parallel loop. Each starts on a run of neighbouring
/// instances of its own, and then takes what is left of the others'. The caller never waits for a
/// thread that has yet to wake, so a busy machine does not stall a launch.
class ThreadPool {
 public:
  /// One thread's part in one launch.
  class Worker {
   public:
    /// Below `size()`, and different for each worker of a launch.
    [[nodiscard]] int number() const { return number_; }
    /// The next of `count` instances for `worker` to run, or -1. All workers give the same count.
    static int64_t next(void* worker, int64_t count);

   private:
    friend class ThreadPool;
    struct alignas(128) Share {
      std::atomic<int64_t> taken = 0;
    };

    Worker(int number, Share* shares, int share_count)
        : number_(number), shares_(shares), share_count_(share_count) {}

    int number_;
    Share* shares_;
    int share_count_;
    int shares_finished_ = 0;
  };

  class Task {
   public:
    virtual ~Task() = default;
    virtual void run(Worker& worker) const noexcept = 0;
  };

  /// `size` counts the caller. Throws DeviceError if the system refuses a thread.
  explicit ThreadPool(int size);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  [[nodiscard]] int size() const { return static_cast<int>(shares_.size()); }

  /// Not while a task runs.
  void resize(int size);

  /// Returns when every instance has run. While another caller has the pool, this one works alone.
  void run(const Task& task, int64_t max_instances);

 private:
  void start(int size);
  void stop();
  void serve(int number);

  std::vector<Worker::Share> shares_;
  std::mutex in_use_;
  std::atomic<const Task*> task_ = nullptr;
  std::atomic<uint32_t> launches_ = 0;
  /// Helpers that may hold `task_`.
  std::atomic<uint32_t> helping_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace weft::jit::cpu
