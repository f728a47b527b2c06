// The samples of authoring.md.
#include <span>
#include <vector>

#include "weft/jit/dlpack.h"
#include "weft/jit/runtime/graph.h"
#include "weft/nn/autograd/differentiable.h"

using namespace weft;

Tensor forward(const Tensor& x, const Tensor& weight);
std::vector<Tensor> backward(const Tensor& dy, const Tensor& x, const Tensor& weight);  // {dx, dweight}

void on_the_tape(const Tensor& input, const Tensor& weight, const Tensor& dy) {
  const auto my_norm = nn::differentiable(forward, backward);
  const nn::Variable x = nn::Variable::tracked(input);  // Its gradient is wanted.
  nn::Tape tape;
  const nn::Variable y = my_norm(x, nn::Variable(weight));
  y.gradient().add(dy);
  tape.backward();
  const Tensor dx = x.gradient().take();
}

void share_memory(void* pointer, int64_t rows, int64_t columns, int64_t pitch, DLManagedTensor* managed) {
  const Tensor a = Tensor::wrap(pointer, {rows, columns}, {pitch, 1}, f32, Device::cuda());
  const Tensor b = from_dlpack(managed);  // Calls the deleter when the last view is gone.
  DLManagedTensor* c = to_dlpack(b);      // Keeps the memory until its deleter is called.
  void* address = b.data();
}

void share_a_stream(void* cuda_stream, DLManagedTensor* managed, const Tensor& weight) {
  const Stream theirs = Stream::wrap(cuda_stream, Device::cuda());
  const StreamScope scope(theirs);
  const Tensor y = forward(from_dlpack(managed), weight);
  DLManagedTensor* result = to_dlpack(y, theirs);
}

void replay(const Tensor& x, const Tensor& weight, const std::vector<std::span<const std::byte>>& inputs) {
  Tensor y = forward(x, weight);  // A first run tunes the kernels and fills any caches.
  const Graph graph(x.device(), [&] { y = forward(x, weight); });
  for (const std::span<const std::byte> input : inputs) {
    x.upload(input);
    graph.replay();  // It writes y again.
  }
}
