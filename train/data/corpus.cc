#include "weft/train/data/corpus.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/io/mapped_file.h"
#include "weft/train/data/corpus_part.h"
#include "weft/train/data/hash.h"

namespace weft::train {
namespace {

static_assert(std::endian::native == std::endian::little, "ids are mapped as they lie in their files");

int64_t size_of(const CorpusPart& part) { return std::ssize(part.ids) / part.id_bytes; }

template <class Id>
void append_ids(const CorpusPart& part, int64_t begin, int64_t end, std::vector<int32_t>& ids) {
  for (int64_t position = begin; position < end; ++position) {
    Id id = 0;
    std::memcpy(&id, &part.ids[position * sizeof(Id)], sizeof(Id));
    if (id >= part.vocabulary) {
      throw FileError(absl::StrCat(part.file, ": the id at byte ", position * sizeof(Id), " is ", id,
                                   ", but the model has only ", part.vocabulary, " tokens. Are its ids u",
                                   8 * sizeof(Id), "?"));
    }
    ids.push_back(static_cast<int32_t>(id));
  }
}

void append_ids(const CorpusPart& part, int64_t begin, int64_t end, std::vector<int32_t>& ids) {
  (part.id_bytes == 2 ? append_ids<uint16_t> : append_ids<uint32_t>)(part, begin, end, ids);
}

}  // namespace

bool masks_all(std::span<const int32_t> labels) {
  return !labels.empty() &&
         std::ranges::all_of(labels.subspan(1), [](int32_t label) { return label == kIgnored; });
}

void Documents::add(std::span<const int32_t> own_ids, std::span<const int32_t> own_labels) {
  if (!own_labels.empty() && own_labels.size() != own_ids.size())
    throw ShapeError(
        absl::StrCat("a document has ", own_labels.size(), " labels for ", own_ids.size(), " ids"));
  if (masks_all(own_labels)) return;
  if (own_labels.empty() && !labels.empty()) own_labels = own_ids;
  labels.insert(labels.end(), own_labels.begin(), own_labels.end());
  ids.insert(ids.end(), own_ids.begin(), own_ids.end());
  ends.push_back(std::ssize(ids));
}

CorpusPart CorpusPart::holding(Documents documents) {
  const auto kept = std::make_shared<const Documents>(std::move(documents));
  return {.owner = kept,
          .ids = std::as_bytes(std::span(kept->ids)),
          .labels = kept->labels,
          .ends = kept->ends,
          .fingerprint = hash_of(kept->ids, hash_of(kept->labels, hash_of(kept->ends))),
          .file = "the corpus",
          .running_texts = kept->running_texts};
}

void Corpus::add(std::span<const int32_t> ids, std::span<const int32_t> labels) {
  Documents documents;
  documents.add(ids, labels);
  add_part(*this, CorpusPart::holding(std::move(documents)));
}

void add_part(Corpus& corpus, CorpusPart part) {
  if ((part.id_bytes != 2 && part.id_bytes != 4) || part.ids.size() % part.id_bytes != 0) {
    throw FileError(absl::StrCat(part.file, " has ", part.ids.size(), " bytes, which is no whole number of u",
                                 8 * part.id_bytes, " ids"));
  }
  const int64_t size = size_of(part);
  int64_t documents = std::ssize(part.ends);
  nn::read_mapped(std::as_bytes(part.ends), [&] {
    if (std::ssize(part.labels) > size || !std::ranges::is_sorted(part.ends) ||
        (!part.ends.empty() && (part.ends.front() < 0 || part.ends.back() > size))) {
      throw FileError(part.file + " is damaged: its documents do not lie in order within its ids");
    }
    if (part.ends.empty() || part.ends.back() < size) ++documents;
  });
  if (size > 0) corpus.append_part(std::make_shared<const CorpusPart>(std::move(part)), documents);
}

void Corpus::append_part(std::shared_ptr<const CorpusPart> part, int64_t documents) {
  has_labels_ = has_labels_ || !part->labels.empty();
  fingerprint_ = hash_of(std::array{part->fingerprint}, fingerprint_);
  starts_.push_back(tokens() + size_of(*part));
  first_documents_.push_back(document_count() + documents);
  parts_.push_back(std::move(part));
}

void Corpus::append(const Corpus& other) {
  for (size_t part = 0, count = other.parts_.size(); part < count; ++part)
    append_part(other.parts_[part], other.first_documents_[part + 1] - other.first_documents_[part]);
}

void Corpus::for_each_part(int64_t begin, int64_t end, const auto& visit) const {
  begin = std::max<int64_t>(begin, 0);
  end = std::min(end, tokens());
  for (size_t part = std::ranges::upper_bound(starts_, begin) - starts_.begin() - 1; begin < end; ++part) {
    const int64_t stop = std::min(end, starts_[part + 1]);
    nn::read_mapped(parts_[part]->ids,
                    [&] { visit(*parts_[part], part, begin - starts_[part], stop - starts_[part]); });
    begin = stop;
  }
}

std::vector<int32_t> Corpus::ids(int64_t begin, int64_t end) const {
  std::vector<int32_t> ids;
  for_each_part(begin, end, [&](const CorpusPart& part, size_t, int64_t from, int64_t to) {
    append_ids(part, from, to, ids);
  });
  return ids;
}

std::vector<int32_t> Corpus::labels(int64_t begin, int64_t end) const {
  std::vector<int32_t> labels;
  for_each_part(begin, end, [&](const CorpusPart& part, size_t, int64_t from, int64_t to) {
    const int64_t first_labelled = size_of(part) - std::ssize(part.labels);
    append_ids(part, from, std::min(to, first_labelled), labels);
    for (int64_t position = std::max(from, first_labelled); position < to; ++position) {
      const int32_t label = labels.emplace_back(part.labels[position - first_labelled]);
      if (label == kIgnored || (label >= 0 && label < part.vocabulary)) continue;
      throw FileError(absl::StrCat(part.file, ": the label of token ", position, " is ", label,
                                   ", but the model has only ", part.vocabulary, " tokens"));
    }
  });
  return labels;
}

std::vector<int64_t> Corpus::boundaries(int64_t begin, int64_t end) const {
  std::vector<int64_t> found;
  for_each_part(begin, end, [&](const CorpusPart& part, size_t number, int64_t from, int64_t to) {
    const int64_t start = starts_[number];
    auto next = std::ranges::upper_bound(part.ends, from);
    if (found.empty()) found.push_back(start + (next == part.ends.begin() ? 0 : next[-1]));
    while (found.back() < start + to)
      found.push_back(start + (next == part.ends.end() ? size_of(part) : *next++));
  });
  return found;
}

std::vector<DocumentSpan> Corpus::documents(int64_t begin, int64_t end) const {
  std::vector<DocumentSpan> found;
  for_each_part(begin, end, [&](const CorpusPart& part, size_t number, int64_t from, int64_t to) {
    const int64_t listed = std::ssize(part.ends);
    for (int64_t index = std::ranges::upper_bound(part.ends, from) - part.ends.begin(); index <= listed;
         ++index) {
      const int64_t first = index == 0 ? 0 : part.ends[index - 1];
      const int64_t last = index == listed ? size_of(part) : part.ends[index];
      if (first >= to) break;
      if (first == last) continue;
      found.push_back({first_documents_[number] + index, starts_[number] + first, starts_[number] + last,
                       std::ranges::binary_search(part.running_texts, first)});
    }
  });
  return found;
}

}  // namespace weft::train
