#include "weft/distributed/checkpoint/piece_reader.h"
#include "weft/nn/io/mapped_file.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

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

/// Joins it to the last part if it follows that both in the file and in the piece.
void add_part(std::vector<StoredPiece::Part>& parts, const StoredPiece::Part& next) {
  if (!parts.empty()) {
    auto& [bytes, offset, rank] = parts.back();
    if (rank == next.rank && bytes.data() + bytes.size() == next.bytes.data() &&
        offset + bytes.size() == next.offset) {
      bytes = {bytes.data(), bytes.size() + next.bytes.size()};
      return;
    }
  }
  parts.push_back(next);
}

}  // namespace

void StoredPiece::copy_to(const Tensor& out) const {
  // On the mesh that saved it, a piece goes from its file to the device with no copy between.
  if (parts_.size() == 1 && parts_.front().bytes.size() == out.bytes())
    return nn::read_mapped(parts_.front().bytes, [&] { out.upload(parts_.front().bytes); });
  std::vector<std::byte> joined(out.bytes());
  // Parts may be as small as a row, so each file is checked once for all that follow each other in it.
  for (auto part = parts_.begin(); part != parts_.end();) {
    const auto end =
        std::find_if(part, parts_.end(), [&](const Part& next) { return next.rank != part->rank; });
    nn::read_mapped(part->bytes, [&] {
      for (; part != end; ++part) std::ranges::copy(part->bytes, &joined[part->offset]);
    });
  }
  out.upload(joined);
}

Tensor StoredPiece::load(Device device) const {
  Tensor out = Tensor::empty(shape_, dtype_, device);
  copy_to(out);
  return out;
}

std::span<const std::byte> PieceReader::stored_bytes(const SavedParameter& saved, const std::string& buffer,
                                                     int rank, const Piece& held) {
  const std::string name = tensor_file(saved.frozen, rank);
  const nn::SafetensorsFile& file = files_.try_emplace(name, folder_ / name).first->second;
  const auto& [dtype, shape, bytes] = file.entry(saved.name + "/" + buffer);
  if (dtype != saved.dtype_of(buffer) || element_count(shape) != element_count(held.shape())) {
    throw FileError(absl::StrCat(file.path().string(), ": ", saved.name, "/", buffer, " is ",
                                 weft::to_string(dtype), " ", weft::to_string(shape), ", needs ",
                                 element_count(held.shape()), " elements of ",
                                 weft::to_string(saved.dtype_of(buffer))));
  }
  return bytes;
}

StoredPiece PieceReader::find(const SavedParameter& saved, const std::string& buffer, const Piece& wanted) {
  std::vector<Piece::Run> runs;
  wanted.for_each_run([&](const Piece::Run& run) { runs.push_back(run); });
  std::ranges::sort(runs, {}, &Piece::Run::in_whole);

  const DType dtype = saved.dtype_of(buffer);
  const size_t width = size_of(dtype);
  std::vector<StoredPiece::Part> parts;
  for (int rank = 0; rank < mesh_.ranks(); ++rank) {
    const Piece held(saved.shape, saved.distribution, mesh_, rank);
    if (!held.is_first_copy()) continue;
    const std::vector<Overlap> shared = overlaps(held, runs);
    if (shared.empty()) continue;
    const std::span<const std::byte> bytes = stored_bytes(saved, buffer, rank, held);
    for (const auto& [from, to, count] : shared)
      add_part(parts, {bytes.subspan(from * width, count * width), to * width, rank});
  }
  return {wanted.shape(), dtype, std::move(parts)};
}

}  // namespace weft::distributed
