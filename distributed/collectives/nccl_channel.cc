#include "weft/distributed/collectives/nccl_channel.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>
#include <type_traits>
#include <utility>

#include "weft/distributed/collectives/nccl_api.h"
#include "weft/jit/runtime/environment.h"

namespace weft::distributed {
namespace {

namespace cuda = jit::cuda;
using cuda::driver;
using cuda::StreamHandle;
using Clock = std::chrono::steady_clock;

constexpr const char* kMostBlocks = "NCCL_MAX_CTAS";

/// Also makes the stream's context this thread's current one.
StreamHandle enter(const Stream& stream) { return static_cast<StreamHandle>(stream.native_handle()); }

/// A call into NCCL, from when the host makes it until the GPU has done it.
struct Operation {
  explicit Operation(std::string what) : what(std::move(what)) {
    driver().create_event(&done, cuda::kUntimed);
  }
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  ~Operation() { static_cast<void>(driver().destroy_event.unchecked(done)); }

  std::string what;
  Clock::time_point start = Clock::now();
  cuda::Event done = nullptr;
  /// An event that was never recorded counts as reached, so it is not asked until this is set.
  std::atomic<bool> returned = false;
};

class NcclChannel final : public Channel {
 public:
  NcclChannel(HostChannel& hosts, const Stream& stream)
      : hosts_(&hosts), stream_(stream), watchdog_([this](const std::stop_token& stop) { watch(stop); }) {
    const std::string what = "connection of the GPUs";
    Nccl::Id id{};
    enter(stream_);
    if (hosts.rank() == 0) nccl_.unique_id(&id);
    const std::vector<std::string> ids = hosts.gather_bytes({id.bytes.begin(), id.bytes.end()}, what);
    std::ranges::copy(ids.front(), id.bytes.begin());
    enqueue(what, [&](StreamHandle /*stream*/) {
      Nccl::Comm comm = nullptr;
      nccl_.init_rank(&comm, hosts.size(), id, hosts.rank());
      comm_ = comm;
    }).wait();
  }

  NcclChannel(const NcclChannel&) = delete;
  NcclChannel& operator=(const NcclChannel&) = delete;

  ~NcclChannel() override {
    static_cast<void>(driver().synchronize_stream.unchecked(enter(stream_)));
    watchdog_.request_stop();
    watchdog_.join();
    nccl_.destroy.call(comm_);
  }

  [[nodiscard]] int multiprocessors() const override {
    int blocks = 0;
    return absl::SimpleAtoi(jit::environment(kMostBlocks), &blocks) ? blocks : kCollectiveMultiprocessors;
  }

  Pending all_reduce(const Tensor& from, const Tensor& to, Reduction reduction,
                     const std::string& what) override {
    return enqueue(what, [&](StreamHandle stream) {
      nccl_.all_reduce(from.data(), to.data(), from.elements(), ir::info(from.dtype()).nccl,
                       reduction == Reduction::sum ? Nccl::kSum : Nccl::kMaximum, comm_, stream);
    });
  }

  Pending all_gather(const Tensor& part, const Tensor& whole, const std::string& what) override {
    return enqueue(what, [&](StreamHandle stream) {
      nccl_.all_gather(part.data(), whole.data(), part.bytes(), Nccl::kBytes, comm_, stream);
    });
  }

  Pending reduce_scatter(const Tensor& whole, const Tensor& part, const std::string& what) override {
    return enqueue(what, [&](StreamHandle stream) {
      nccl_.reduce_scatter(whole.data(), part.data(), part.elements(), ir::info(part.dtype()).nccl,
                           Nccl::kSum, comm_, stream);
    });
  }

  Pending all_to_all(std::span<const Tensor> sent, std::span<const Tensor> received,
                     const std::string& what) override {
    return enqueue(what, [&](StreamHandle stream) {
      nccl_.group_start();
      for (int rank = 0; rank < hosts_->size(); ++rank) {
        if (const Tensor& out = sent[rank]; out.bytes() > 0)
          nccl_.send(out.data(), out.bytes(), Nccl::kBytes, rank, comm_, stream);
        if (const Tensor& in = received[rank]; in.bytes() > 0)
          nccl_.receive(in.data(), in.bytes(), Nccl::kBytes, rank, comm_, stream);
      }
      nccl_.group_end();
    });
  }

 private:
  /// Puts `call` behind the current stream's work. Waiting is for its own event, not for the whole stream,
  /// so a later collective still overlaps the work that needs this one.
  Pending enqueue(const std::string& what, const std::function<void(StreamHandle)>& call) {
    const Device device = stream_.device();
    stream_.wait_for(Stream::current(device));
    const StreamHandle stream = enter(stream_);
    const auto operation = std::make_shared<Operation>(what);
    {
      const std::scoped_lock lock(mutex_);
      operations_.push_back(operation);
    }
    try {
      call(stream);
    } catch (const CollectiveError& error) {
      operation->returned = true;
      throw CollectiveError(absl::StrCat(hosts_->describe(what), " failed: ", error.what()));
    }
    driver().record_event(operation->done, stream);
    operation->returned = true;
    return Pending(
        [operation, device] { driver().wait_for_event(enter(Stream::current(device)), operation->done, 0); });
  }

  /// NCCL itself waits for ever.
  void watch(const std::stop_token& stop) {
    enter(stream_);
    std::condition_variable_any wake;
    std::unique_lock lock(mutex_);
    while (
        !wake.wait_for(lock, stop, std::chrono::milliseconds(100), [&] { return stop.stop_requested(); })) {
      while (!operations_.empty() && is_over(*operations_.front())) operations_.pop_front();
      if (operations_.empty()) continue;
      try {
        check_health(*operations_.front());
      } catch (const CollectiveError& error) {
        return hosts_->transport().abort(
            absl::StrCat(hosts_->describe(operations_.front()->what), " failed: ", error.what()));
      }
    }
  }

  /// A fault of the GPU also ends it, and the rank's own thread reports that.
  [[nodiscard]] bool is_over(const Operation& operation) const {
    constexpr cuda::Result kNotReady = 600;
    return operation.returned && query_event_.unchecked(operation.done) != kNotReady;
  }

  void check_health(const Operation& operation) const {
    if (Clock::now() - operation.start > hosts_->patience())
      throw CollectiveError(absl::StrCat("it has waited ", hosts_->patience().count(), " s on the GPU"));
    if (!operation.returned || comm_ == nullptr) return;
    constexpr int kInProgress = 7;
    int result = 0;
    nccl_.async_error(comm_, &result);
    if (result != kInProgress) Nccl::check(result);
  }

  const Nccl nccl_;
  const cuda::Entry<cuda::Event> query_event_ = "cuEventQuery";
  HostChannel* hosts_;
  Stream stream_;
  std::atomic<Nccl::Comm> comm_ = nullptr;
  std::mutex mutex_;
  std::deque<std::shared_ptr<Operation>> operations_;
  std::jthread watchdog_;
};

constexpr const char* kLaunchOrder = "NCCL_LAUNCH_ORDER_IMPLICIT";

bool nccl_orders_launches() {
  constexpr int kFirstVersion = 22600;
  int version = 0;
  Nccl::Entry<int*>("ncclGetVersion")(&version);
  return version >= kFirstVersion && jit::environment(kLaunchOrder) == "1";
}

}  // namespace

void set_nccl_defaults() {
  setenv(kLaunchOrder, "1", /*replace=*/0);
  setenv(kMostBlocks, absl::StrCat(kCollectiveMultiprocessors).c_str(), /*replace=*/0);
}

std::unique_ptr<Channel> GpuConnector::connect(HostChannel& hosts, Device device) {
  if (!stream_ || stream_->device() != device || nccl_orders_launches()) stream_.emplace(device);
  // NCCL allocates its buffers from the driver, which cannot take back what the allocator has cached.
  device.release_cached_memory();
  return std::make_unique<NcclChannel>(hosts, *stream_);
}

}  // namespace weft::distributed
