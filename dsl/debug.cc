// Both functions are ordinary writes to the kernel's log (see ir::Message), so every back end has them.
#include "weft/dsl/debug.h"

#include <absl/strings/str_cat.h>

#include "weft/dsl/builder.h"
#include "weft/dsl/kernel.h"
#include "weft/dsl/printer.h"

namespace weft::dsl {
namespace {

using ir::Message;

struct Entry {
  Out log;
  int64_t number;
  Scalar instance;
};

Entry add_message(const Builder& build, Message::Kind kind, std::string_view text, const Operand& value) {
  Tracer& tracer = build.tracer();
  if (!tracer.in_parallel_loop()) build.refuse("it can be used only inside the parallel loop");
  ir::Kernel& kernel = tracer.kernel();
  if (kernel.messages.empty())
    kernel.parameters.push_back(
        {.kind = ir::Parameter::Kind::out, .dtype = i64, .rank = 1, .unit_dimension = 0});
  kernel.messages.push_back({kind, std::string(text), build.type(value), build.location()});
  return {Out(kernel.log_parameter()), std::ssize(kernel.messages) - 1,
          build.tile(tracer.instance()).to(i64, build.location())};
}

Tile flattened(const Operand& value) {
  const Tile tile(value);
  return tile.reshape({element_count(tile.shape())});
}

}  // namespace

void print(std::string_view label, const Operand& value) {
  const Builder build("print", value.location());
  const auto [log, number, instance] = add_message(build, Message::Kind::print, label, value);
  const Tile elements = flattened(value);
  const Scalar start =
      build.tile(build.emit(ir::OpKind::reserve, {}, {i64}, {Message::kRecordHeader + elements.extent(0)}));
  log.store_at({start}, number);
  log.store_at({start + 1}, instance);
  log.store({start + Message::kRecordHeader},
            is_float(elements.dtype()) ? elements.to(f32).bitcast(u32) : elements);
}

void check(const Operand& condition, std::string_view message) {
  const Builder build("check", condition.location());
  if (build.type(condition).dtype != boolean)
    build.refuse(absl::StrCat("the condition is ", to_string(build.type(condition)), ", needs to be bool"));
  const Entry entry = add_message(build, Message::Kind::check, message, condition);
  const Tile holds = flattened(condition);
  const int64_t count = holds.extent(0);
  const Scalar first_failure = min(where(holds, count, iota(count)));
  when(first_failure < count, [&] {
    entry.log.atomic_min_at({1 + entry.number}, entry.instance * ir::kMaxTileElements + first_failure);
  });
}

}  // namespace weft::dsl
