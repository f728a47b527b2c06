#include "weft/jit/cpu/prefetch_queue.h"

#include <utility>

#include "weft/dsl/shape.h"

namespace weft::jit::cpu {

PrefetchQueue::PrefetchQueue(Builder& b, Reg memory)
    : memory_(std::move(memory)), front_(b.variable(memory_)), end_(b.variable(memory_)) {}

void PrefetchQueue::clear(Builder& b) const {
  b.set(front_, memory_);
  b.set(end_, memory_);
}

void PrefetchQueue::push(Builder& b, const Reg& row, int64_t bytes) const {
  const int64_t lines = ceil_div(bytes, kLineBytes);
  if (lines > kCapacity) return;
  const Reg end = b.get(end_);
  b.when(b.compare("icmp ule", end, b.offset(memory_, "ptr", index(kCapacity - lines))), [&] {
    b.loop(lines, [&](const Reg& line) {
      b.store(b.offset(row, "i8", b.binary("mul", line, kLineBytes)), b.offset(end, "ptr", line));
    });
    b.set(end_, b.offset(end, "ptr", index(lines)));
  });
}

Reg PrefetchQueue::close(Builder& b) const {
  Reg end = b.get(end_);
  b.store(end, end);
  return end;
}

void PrefetchQueue::prefetch_one(Builder& b, const Builder::Variable& front, const Reg& end) {
  const Reg entry = b.get(front);
  const auto number = [](int value) { return integer({"i32"}, value); };
  b.module().declarations.insert("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)");
  // For reading, into the second-level cache, as data.
  b.call("@llvm.prefetch.p0", {b.load({"ptr"}, entry), number(0), number(2), number(1)});
  b.set(front, b.select(b.compare("icmp ult", entry, end), b.offset(entry, "ptr", index(1)), entry));
}

}  // namespace weft::jit::cpu
