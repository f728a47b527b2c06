#include "weft/distributed/checkpoint/piece_reader.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "weft/optim/tensor_shard.h"

namespace weft::distributed {
namespace {

/// `count` elements that a saved piece and the wanted one both hold, with their place in each.
struct Overlap {
  int64_t from;
  int64_t to;
  int64_t count;
};

/// In the saved piece's order. `wanted` is sorted by its place in the whole.
std::vector<Overlap> overlaps(const Piece& saved, const std::vector<Piece::Run>& wanted) {
  std::vector<Overlap> found;
  saved.for_each_run([&](const Piece::Run& run) {
    const auto end_of = [](const Piece::Run& other) { return other.in_whole + other.count; };
    for (auto other = std::ranges::upper_bound(wanted, run.in_whole, {}, end_of);
         other != wanted.end() && other->in_whole < end_of(run); ++other) {
      const int64_t begin = std::max(run.in_whole, other->in_whole);
      found.push_back({run.in_piece + begin - run.in_whole, other->in_piece + begin - other->in_whole,
                       std::min(end_of(run), end_of(*other)) - begin});
    }
  });
  return found;
}

/// Both are on the CPU, and `from` starts at element `first` of the saved piece.
void copy_overlaps(const std::vector<Overlap>& shared, const Tensor& from, int64_t first, const Tensor& to) {
  const int64_t width = size_of(to.dtype());
  for (const Overlap& overlap : shared) {
    std::memcpy(static_cast<std::byte*>(to.data()) + overlap.to * width,
                static_cast<const std::byte*>(from.data()) + (overlap.from - first) * width,
                overlap.count * width);
  }
}

DType dtype_of(const SavedParameter& saved, const std::string& buffer) {
  return buffer == "value" ? saved.dtype : f32;
}

Buffers with_steps_of(const SavedParameter& saved) {
  Buffers buffers;
  if (saved.steps) buffers.state.moments = optim::Moments{.steps = *saved.steps};
  return buffers;
}

}  // namespace

Buffers PieceReader::mapped(const SavedParameter& saved, int rank) {
  const std::string name = tensor_file(saved.frozen, rank);
  const nn::SafetensorsFile& file = files_.try_emplace(name, folder_ / name).first->second;
  const int64_t elements = element_count(Piece(saved.shape, saved.distribution, mesh_, rank).shape());
  Buffers buffers = with_steps_of(saved);
  for (const std::string& buffer : saved.buffers) {
    const auto& [dtype, shape, bytes] = file.entry(saved.name + "/" + buffer);
    if (dtype != dtype_of(saved, buffer) || element_count(shape) != elements ||
        reinterpret_cast<uintptr_t>(bytes.data()) % size_of(dtype) != 0) {
      throw FileError(absl::StrCat(file.path().string(), ": ", saved.name, "/", buffer, " is ",
                                   weft::to_string(dtype), " ", weft::to_string(shape), ", needs ", elements,
                                   " aligned elements of ", weft::to_string(dtype_of(saved, buffer))));
    }
    buffers[buffer] =
        Tensor::wrap(const_cast<std::byte*>(bytes.data()), {elements}, {}, dtype, Device::cpu());
  }
  return buffers;
}

Buffers PieceReader::read(const SavedParameter& saved, const Piece& wanted) {
  std::vector<Piece::Run> runs;
  wanted.for_each_run([&](const Piece::Run& run) { runs.push_back(run); });
  std::ranges::sort(runs, {}, &Piece::Run::in_whole);

  // The files are checked first, so that a wrong shape in the manifest allocates nothing.
  std::vector<std::pair<Buffers, std::vector<Overlap>>> sources;
  for (int rank = 0; rank < mesh_.ranks(); ++rank) {
    const Piece held(saved.shape, saved.distribution, mesh_, rank);
    if (!held.is_first_copy()) continue;
    if (std::vector<Overlap> shared = overlaps(held, runs); !shared.empty()) {
      sources.emplace_back(mapped(saved, rank), std::move(shared));
    }
  }

  Buffers piece = with_steps_of(saved);
  for (const std::string& buffer : saved.buffers) {
    piece[buffer] = Tensor::zeros(wanted.shape(), dtype_of(saved, buffer), Device::cpu());
  }
  for (const auto& [stored, shared] : sources) {
    const optim::OptimizerTensorShard needed{stored.value.shape(), 0, shared.front().from,
                                             shared.back().from + shared.back().count};
    Buffers part{stored.value.slice(0, needed.start, needed.end), needed.cut(stored.state)};
    for (const std::string& buffer : saved.buffers)
      copy_overlaps(shared, part[buffer], needed.start, piece[buffer]);
  }
  return piece;
}

}  // namespace weft::distributed
