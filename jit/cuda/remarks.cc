#include "weft/jit/cuda/remarks.h"

#include <absl/strings/str_cat.h>

#include "weft/dsl/printer.h"
#include "weft/jit/cuda/layout/matrix_instruction.h"
#include "weft/jit/cuda/passes/access.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit::cuda {
namespace {

/// Smaller tiles, and smaller shares of a thread, gain little from vectors.
constexpr int kLeastElementsToRemarkOn = 512;
constexpr int kLeastRegistersToRemarkOn = 4;

const char* why_narrow(const ir::Kernel& kernel, const std::vector<Fact>& facts, const ir::Op& op) {
  const ir::Parameter& parameter = kernel.parameter(op);
  if (parameter.unit_dimension < 0) return "no dimension of the tensor is contiguous";
  if (op.access.dimensions[static_cast<uint8_t>(parameter.unit_dimension)].kind == ir::Access::Kind::gather)
    return "each element has its own index on the contiguous dimension";
  if (!is_row_contiguous(kernel, op) || kernel.type(op.accessed()).shape.back() == 1)
    return "the tile's last axis does not run along the tensor's contiguous dimension";
  if (!parameter.aligned) return "the tensor's address or a stride is no multiple of 16 bytes";
  if (vector_length(kernel, facts, op) == 1)
    return "the tile's origin or the view's size on the contiguous dimension may be odd";
  return "neighbouring elements lie in different threads";
}

std::string why_slow(const ir::Kernel& kernel, const ir::Op& dot, const Target& target) {
  constexpr int64_t kLeastExtent = 16;
  const auto& [dtype, left] = kernel.type(dot.operands[0]);
  const int64_t columns = kernel.type(dot.result()).shape[1];
  if (std::min({left[0], left[1], columns}) < kLeastExtent) {
    return absl::StrCat("tensor cores need M, N and K of 16 or more, and these are ", left[0], ", ", columns,
                        " and ", left[1]);
  }
  if (dtype == f32) {
    return "f32 operands stay off the tensor cores without Precision::tf32; arithmetic and `where` widen a "
           "narrow float to f32, and `to` narrows it again";
  }
  return absl::StrCat(to_string(dtype), " operands go by way of f16, because the 8-bit tensor cores need ",
                      target.features.wgmma ? "M of 64, K of 32 and 4 warps" : "sm_90a");
}

}  // namespace

std::optional<Remark> narrow_access(const ir::Kernel& kernel, const std::vector<Fact>& facts,
                                    const ir::Op& op, const Layout& layout, int length) {
  const ir::Type& type = kernel.type(op.accessed());
  if (length > 1 || type.elements() < kLeastElementsToRemarkOn ||
      layout.register_count() < kLeastRegistersToRemarkOn)
    return std::nullopt;
  return Remark{Remark::Kind::narrow_access, place_of(op),
                absl::StrCat("a thread ", op.writes_view() ? "stores" : "loads", " one element of ",
                             to_string(type), " at a time, because ", why_narrow(kernel, facts, op))};
}

std::vector<Remark> slow_dots(const ir::Kernel& kernel, const Target& target) {
  std::vector<Remark> remarks;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.kind == ir::OpKind::dot &&
        matrix_instruction(kernel, op, kernel.schedule.warps, target).unit == MatrixUnit::fma)
      add_once(remarks, {Remark::Kind::slow_dot, place_of(op), why_slow(kernel, op, target)});
  });
  return remarks;
}

Suspects find_suspects(const Pipeline& pipeline, const Target& target) {
  const ir::Kernel& kernel = pipeline.consumer;
  const int warps = kernel.schedule.warps;
  Suspects suspects{{Remark::Kind::spill, place_of(kernel.parallel_loop())},
                    {Remark::Kind::serialized_wgmma}};
  int64_t most_bytes = 0;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.results.empty() || op.location.line() == 0 || ir::is_rearrangement(op.kind) ||
        ir::is_control_flow(op.kind))
      return;
    const ir::Type& type = kernel.type(op.result());
    if (const int64_t bytes = type.elements() * size_of(type.dtype); bytes > most_bytes) {
      most_bytes = bytes;
      suspects.spill.place = place_of(op);
      suspects.spill.reason = absl::StrCat("the largest tile, ", to_string(type), " on ", warps,
                                           " warps, takes ", ceil_div(bytes, int64_t{4} * warps * kLanes),
                                           " of each thread's; use smaller tiles or more warps");
    }
    if (op.kind == ir::OpKind::dot && suspects.serialization.place.empty() &&
        matrix_instruction(kernel, op, warps, target).unit == MatrixUnit::wgmma)
      suspects.serialization.place = place_of(op);
  });
  return suspects;
}

}  // namespace weft::jit::cuda
