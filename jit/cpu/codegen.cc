#include "weft/jit/cpu/codegen.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/dsl/printer.h"
#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/cpu/access.h"
#include "weft/jit/cpu/arithmetic.h"
#include "weft/jit/cpu/dot.h"
#include "weft/jit/cpu/expression.h"
#include "weft/jit/cpu/frame.h"
#include "weft/jit/cpu/look_ahead.h"
#include "weft/jit/cpu/reduction.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit::cpu {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;
using ValueSpan = std::span<const Value>;

/// Where a loop or a branch keeps each of its results.
using Slots = std::vector<std::variant<Builder::Variable, Storage>>;

class Generator {
 public:
  explicit Generator(Frame& frame) : frame_(frame), b_(frame.b), plan_(frame.plan) {
    read_arguments(b_.parameter("ptr"));
    frame.arena_base = b_.parameter("ptr");
    frame.cache_base = b_.parameter("ptr");
    next_instance_ = b_.parameter("ptr");
    worker_ = b_.parameter("ptr");
    frame.prefetches.emplace(b_, frame.reserve_cache(PrefetchQueue::kBytes));
  }

  void emit(const ir::Region& region) {
    // What the last dots left in the queue is needed by now.
    if (has_own_dot(region)) frame_.prefetches->clear(b_);
    for (const Op& op : region.ops) {
      frame_.now = plan_.start(op);
      emit(op);
    }
  }

 private:
  void read_arguments(const Reg& words) {
    int64_t count = 0;
    const auto next_word = [&] { return b_.offset(words, "i64", index(count++)); };
    for (const ir::Parameter& parameter : frame_.kernel().parameters) {
      Frame::Argument& argument = frame_.arguments.emplace_back();
      const bool is_scalar = parameter.kind == ir::Parameter::Kind::scalar;
      argument.value =
          is_scalar ? load_elements(b_, parameter.dtype, 1, next_word()) : b_.load({"ptr"}, next_word());
      for (int d = 0; d < parameter.rank; ++d) argument.sizes.push_back(b_.load({"i64"}, next_word()));
      for (int d = 0; d < parameter.rank; ++d) argument.strides.push_back(b_.load({"i64"}, next_word()));
      if (parameter.unit_dimension >= 0) argument.strides[parameter.unit_dimension] = index(1);
    }
  }

  void emit(const Op& op) {
    switch (op.kind) {
      case OpKind::constant:
        return define(op.result(), constant(frame_.type(op.result()).dtype, op.attributes[0]));
      case OpKind::argument: return define(op.result(), frame_.arguments[op.attribute(0)].value);
      case OpKind::size:
        return define_index(op.result(), frame_.arguments[op.attribute(0)].sizes[op.attribute(1)]);
      case OpKind::dot: return emit_dot(frame_, op);
      case OpKind::reduce: return emit_reduce(frame_, op);
      case OpKind::scan: return emit_scan(frame_, op);
      case OpKind::histogram: return emit_histogram(frame_, op);
      case OpKind::load:
      case OpKind::store:
      case OpKind::atomic: return emit_access(frame_, op);
      case OpKind::reserve: return reserve(op);
      case OpKind::parallel: return parallel(op);
      case OpKind::for_loop: return for_loop(op);
      case OpKind::while_loop: return while_loop(op);
      case OpKind::branch: return branch(op);
      case OpKind::send: return emit_send(frame_, op);
      case OpKind::receive:
      case OpKind::fetch: throw InternalError("CPU back end: the kernel was split for a GPU");
      default:
        if (!plan_.is_fused(op.result())) compute(frame_, op);
    }
  }

  void reserve(const Op& op) {
    const Reg& log = frame_.arguments[frame_.kernel().log_parameter()].value;
    define(op.result(), b_.emit({"i64"}, absl::StrCat("atomicrmw add ", log.typed(), ", i64 ",
                                                      op.attributes[0], " monotonic")));
  }

  void parallel(const Op& op) {
    const Reg count = wide(op.operands[0]);
    b_.do_while([&] {
      const Reg instance = b_.emit({"i64"}, absl::StrCat("call i64 ", next_instance_.name, "(",
                                                         worker_.typed(), ", ", count.typed(), ")"));
      Reg found = b_.compare("icmp sge", instance, index(0));
      b_.when(found, [&] {
        define_index(op.regions[0].parameters[0], instance);
        emit(op.regions[0]);
      });
      return found;
    });
  }

  void for_loop(const Op& op) {
    const Slots slots = enter_loop(op);
    const Reg begin = wide(op.operands[0]);
    b_.loop(begin, wide(op.operands[1]), op.attributes[0], [&](const Reg& counter) {
      define_index(op.regions[0].parameters[0], counter);
      iterate(op, slots);
    });
    bind(op.results, slots);
  }

  void while_loop(const Op& op) {
    const Slots slots = enter_loop(op);
    b_.when(frame_.scalars.at(op.operands[0]), [&] {
      b_.do_while([&] {
        iterate(op, slots);
        return frame_.scalars.at(op.regions[0].yields[0]);
      });
    });
    bind(op.results, slots);
  }

  void branch(const Op& op) {
    const Slots slots = make_slots(op);
    const auto take = [&](const ir::Region& region) {
      for (size_t i = 0; i < slots.size(); ++i) {
        if (const auto* tile = std::get_if<Storage>(&slots[i])) frame_.tiles.emplace(region.yields[i], *tile);
      }
      emit(region);
      assign(slots, region.yields);
    };
    b_.when(frame_.scalars.at(op.operands[0]), [&] { take(op.regions[0]); }, [&] { take(op.regions[1]); });
    bind(op.results, slots);
  }

  void iterate(const Op& loop, const Slots& slots) {
    const ir::Region& body = loop.regions[0];
    const ValueSpan parameters = carried(body.parameters, loop);
    const ValueSpan yields = carried(body.yields, loop);
    bind(parameters, slots);
    for (size_t i = 0; i < slots.size(); ++i) {
      if (const auto* tile = std::get_if<Storage>(&slots[i])) {
        const bool in_place = plan_.may_overwrite(parameters[i], yields[i]);
        frame_.tiles.emplace(yields[i],
                             in_place ? *tile : frame_.allocate(frame_.type(yields[i]), plan_.end(loop)));
      }
    }
    emit(body);
    assign(slots, yields);
  }

  Slots enter_loop(const Op& loop) {
    Slots slots = make_slots(loop);
    assign(slots, carried(loop.operands, loop));
    return slots;
  }

  Slots make_slots(const Op& op) {
    Slots slots;
    for (const Value result : op.results) {
      const ir::Type& type = frame_.type(result);
      if (type.rank() == 0) {
        slots.emplace_back(b_.variable(RegType{register_element(type.dtype)}));
      } else {
        slots.emplace_back(frame_.home(result, plan_.end(op)));
      }
    }
    return slots;
  }

  void assign(const Slots& slots, ValueSpan values) {
    for (size_t i = 0; i < slots.size(); ++i) {
      const auto* tile = std::get_if<Storage>(&slots[i]);
      if (tile == nullptr) {
        b_.set(std::get<Builder::Variable>(slots[i]), frame_.scalars.at(values[i]));
      } else if (plan_.is_fused(values[i]) || frame_.tiles.at(values[i]).base.name != tile->base.name) {
        copy(frame_, values[i], *tile);
      }
    }
  }

  void bind(ValueSpan values, const Slots& slots) {
    for (size_t i = 0; i < slots.size(); ++i) {
      if (const auto* tile = std::get_if<Storage>(&slots[i])) {
        frame_.tiles.emplace(values[i], *tile);
      } else {
        define(values[i], b_.get(std::get<Builder::Variable>(slots[i])));
      }
    }
  }

  void define(Value value, const Reg& scalar) { frame_.scalars[value] = scalar; }
  void define_index(Value value, const Reg& wide) {
    define(value, cast(b_, wide, i64, frame_.type(value).dtype));
  }
  Reg wide(Value value) { return cast(b_, frame_.scalars.at(value), frame_.type(value).dtype, i64); }

  Frame& frame_;
  Builder& b_;
  const Plan& plan_;
  Reg next_instance_;
  Reg worker_;
};

/// All kernels share one symbol table, so the name ends in a hash of what the code depends on.
std::string entry_name(const ir::Kernel& kernel, const Target& target) {
  std::string name = kernel.name;
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  const std::string identity = absl::StrCat(ir::to_string(kernel), target.processor, target.features,
                                            target.vector_bytes, " ", target.vector_registers);
  return absl::StrCat("weft_", name, "_", digest(identity));
}

std::vector<Remark> narrow_accesses(const ir::Kernel& kernel) {
  constexpr int64_t kLeastElements = 512;
  std::vector<Remark> remarks;
  ir::walk(kernel.body, [&](const Op& op) {
    if (op.kind != OpKind::load && op.kind != OpKind::store) return;
    const ir::Type& type = kernel.type(op.accessed());
    if (type.elements() < kLeastElements || row_axis(kernel, op)) return;
    add_once(remarks,
             {Remark::Kind::narrow_access, place_of(op),
              absl::StrCat(
                  "it ", to_string(op.kind), "s one element of ", to_string(type),
                  " at a time, because the tile has no run of 8 along the tensor's contiguous dimension")});
  });
  return remarks;
}

}  // namespace

Program generate(ir::Kernel kernel, const Target& target) {
  const std::string entry = entry_name(kernel, target);
  std::vector<Remark> remarks = narrow_accesses(kernel);
  const Plan plan(look_ahead(std::move(kernel)));
  Module module;
  Builder builder(module);
  Frame frame{plan, target, builder};
  Generator(frame).emit(plan.kernel().body);
  builder.finish("external", "@" + entry);
  return {module.text(), entry, frame.arena.size(), frame.cache_bytes, std::move(remarks)};
}

}  // namespace weft::jit::cpu
