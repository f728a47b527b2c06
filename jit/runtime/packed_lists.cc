#include "weft/jit/runtime/packed_lists.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/dsl/ir.h"
#include "weft/dsl/list.h"

namespace weft::jit {
namespace {

intptr_t address_of(const Tensor& tensor) { return reinterpret_cast<intptr_t>(tensor.data()); }

std::string member_name(const Call::Slot& slot, size_t index) {
  return absl::StrCat("tensor ", index, " of argument ", slot.position);
}

void check_members(const Call::Slot& slot) {
  const Tensor& first = slot.list.front();
  for (size_t i = 0; i < slot.list.size(); ++i) {
    const Tensor& member = slot.list[i];
    const auto message = [&](const auto&... words) {
      return absl::StrCat("launch: ", member_name(slot, i), " ", words...);
    };
    if (!member.defined()) throw ValueError(message("is absent"));
    if (member.device() != first.device()) {
      throw DeviceError(message("is on ", member.device().info().id, ", the list's first is on ",
                                first.device().info().id));
    }
    if (member.dtype() != first.dtype()) {
      throw DTypeError(
          message("is ", to_string(member.dtype()), ", the list's first is ", to_string(first.dtype())));
    }
    if (!member.is_contiguous())
      throw ShapeError(message("has strides ", to_string(member.strides()), ", needs to be contiguous"));
  }
}

/// A vector that reaches from the first address of any of the tensors to the last.
Tensor enclosing(std::span<const Tensor> list) {
  const Tensor* lowest = nullptr;
  intptr_t end = 0;
  for (const Tensor& member : list) {
    if (member.elements() == 0) continue;
    if (lowest == nullptr || address_of(member) < address_of(*lowest)) lowest = &member;
    end = std::max(end, address_of(member) + static_cast<intptr_t>(member.bytes()));
  }
  if (lowest == nullptr) return list.front().reshape({0});
  return Tensor::wrap(lowest->data(), {(end - address_of(*lowest)) / size_of(lowest->dtype())}, {},
                      lowest->dtype(), lowest->device());
}

/// The bytes of one tensor of a list.
struct MemberRange {
  intptr_t begin;
  intptr_t end;
  const Call::Slot* slot;
  size_t index;
};

[[noreturn]] void refuse_overlap(const std::string& kernel, const std::string& one,
                                 const std::string& other) {
  throw ValueError(absl::StrCat(kernel, ": ", one, " overlaps ", other, ", and one of them is written"));
}

}  // namespace

bool fills_vectors(const Tensor& tensor) {
  constexpr int kBytes = ir::Parameter::kVectorBytes;
  return tensor.elements() == 0 || (address_of(tensor) % kBytes == 0 && tensor.bytes() % kBytes == 0);
}

PackedLists::PackedLists(std::span<Call::Slot> slots) {
  constexpr int64_t kColumns = dsl::ViewList::kColumns;
  std::vector<int64_t> rows;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].list.empty()) continue;
    check_members(slots[i]);
    const Tensor& memory = tensors_.emplace_back(enclosing(slots[i].list));
    int64_t elements = 0;
    for (const Tensor& member : slots[i].list) {
      const int64_t size = member.elements();
      const int64_t begin =
          size == 0 ? 0 : (address_of(member) - address_of(memory)) / size_of(member.dtype());
      rows.insert(rows.end(), {begin, begin + size, elements, 0});
      elements += size;
    }
    slots[i].tensor = &memory;
    slots[i + 2].number = elements;
  }

  const Tensor tables =
      Tensor::from_bytes(std::as_bytes(std::span(rows)), {std::ssize(rows) / kColumns, kColumns}, i64,
                         tensors_.front().device());
  int64_t first_row = 0;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (slots[i].list.empty()) continue;
    const int64_t end_row = first_row + std::ssize(slots[i].list);
    slots[i + 1].tensor = &tensors_.emplace_back(tables.slice(0, first_row, end_row));
    first_row = end_row;
  }
}

void check_list_overlaps(std::span<const Call::Slot> slots, const std::string& kernel) {
  std::vector<MemberRange> ranges;
  for (const Call::Slot& slot : slots) {
    for (size_t i = 0; i < slot.list.size(); ++i) {
      const Tensor& member = slot.list[i];
      if (member.elements() == 0) continue;
      ranges.push_back(
          {address_of(member), address_of(member) + static_cast<intptr_t>(member.bytes()), &slot, i});
      for (const Call::Slot& other : slots) {
        if (other.tensor != nullptr && other.list.empty() && (slot.writes || other.writes) &&
            other.tensor->overlaps(member))
          refuse_overlap(kernel, member_name(slot, i), absl::StrCat("argument ", other.position));
      }
    }
  }
  std::ranges::stable_sort(ranges, {}, &MemberRange::begin);
  // Of the ranges so far, and of the written ones among them, the one that ends last.
  const MemberRange* last = nullptr;
  const MemberRange* last_written = nullptr;
  for (const MemberRange& range : ranges) {
    const MemberRange* rival = range.slot->writes ? last : last_written;
    if (rival != nullptr && rival->end > range.begin)
      refuse_overlap(kernel, member_name(*rival->slot, rival->index), member_name(*range.slot, range.index));
    if (last == nullptr || range.end > last->end) last = &range;
    if (range.slot->writes) last_written = &range;
  }
}

}  // namespace weft::jit
