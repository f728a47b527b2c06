#include "weft/jit/runtime/graph.h"

#include "weft/jit/runtime/allocator_scope.h"
#include "weft/jit/runtime/recorder.h"
#include "weft/jit/runtime/stream.h"

namespace weft {

Graph::Graph(Device device, const std::function<void()>& work)
    : recorder_(std::make_shared<jit::Recorder>(device, Stream::current(device).queue())) {
  {
    const StreamScope stream(Stream(device, *recorder_));
    const jit::AllocatorScope memory(device, [this](size_t bytes) { return recorder_->allocate(bytes); });
    work();
  }
  recorder_->finish();
}

void Graph::replay() const { recorder_->replay(); }

}  // namespace weft
