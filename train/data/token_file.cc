#include "weft/train/data/token_file.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/io/mapped_file.h"
#include "weft/train/data/hash.h"

namespace weft::train {
namespace {

constexpr std::array kMagic = {'\x89', 'W', 'E', 'F', 'T', 'T', 'O', 'K'};
constexpr uint32_t kVersion = 1;

struct Header {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kVersion;
  uint32_t id_bytes = 0;
};

std::span<const std::byte> bytes_of(const auto& values) { return std::as_bytes(std::span(values)); }

uint64_t padded(uint64_t bytes) { return (bytes + 7) / 8 * 8; }

}  // namespace

bool TokenFile::starts(std::string_view bytes) { return bytes.starts_with({kMagic.data(), kMagic.size()}); }

TokenFile TokenFile::open(const SharedBytes& file, const std::string& name) {
  const auto damaged = [&] {
    return FileError(absl::StrCat(name, " is cut short or damaged: its ", file.bytes.size(),
                                  " bytes are not what it lists. Write it again with `weft tokenize`"));
  };
  Header header;
  TokenFileSummary summary;
  const size_t size = file.bytes.size();
  if (size < sizeof header + sizeof summary) throw damaged();
  nn::read_mapped(file.bytes, [&] {
    std::memcpy(&header, file.bytes.data(), sizeof header);
    std::memcpy(&summary, &file.bytes[size - sizeof summary], sizeof summary);
  });
  if (header.version != kVersion) {
    throw FileError(absl::StrCat(name, " is a token file of version ", header.version,
                                 ", and this Weft reads version ", kVersion));
  }
  if ((header.id_bytes != 2 && header.id_bytes != 4) ||
      std::max({summary.tokens, summary.labels, summary.documents}) > size)
    throw damaged();
  const uint64_t labels_at = sizeof header + padded(summary.tokens * header.id_bytes);
  const uint64_t ends_at = labels_at + padded(summary.labels * sizeof(int32_t));
  if (ends_at + summary.documents * sizeof(int64_t) + sizeof summary != size) throw damaged();
  return {summary,
          {.owner = file.owner,
           .ids = file.bytes.subspan(sizeof header, summary.tokens * header.id_bytes),
           .id_bytes = static_cast<int>(header.id_bytes),
           .labels = {reinterpret_cast<const int32_t*>(&file.bytes[labels_at]), summary.labels},
           .ends = {reinterpret_cast<const int64_t*>(&file.bytes[ends_at]), summary.documents},
           .fingerprint = summary.fingerprint,
           .file = name}};
}

TokenFileWriter::Section::Section() : hash(XXH3_createState(), XXH3_freeState) {
  if (hash == nullptr) throw std::bad_alloc();
  XXH3_64bits_reset(hash.get());
}

TokenFileWriter::TokenFileWriter(ByteSink sink, int64_t vocabulary)
    : sink_(std::move(sink)), vocabulary_(vocabulary), id_bytes_(vocabulary <= 1 << 16 ? 2 : 4) {
  sink_(bytes_of(std::array{Header{.id_bytes = id_bytes_}}));
}

void TokenFileWriter::add(const Documents& documents) {
  const auto hashed = [](Section& section, std::span<const std::byte> bytes) {
    XXH3_64bits_update(section.hash.get(), bytes.data(), bytes.size());
    return bytes;
  };
  const auto add_labels = [&](std::span<const int32_t> labels) {
    labels_.spill.write(hashed(labels_, bytes_of(labels)));
    summary_.labels += labels.size();
  };
  const std::vector<int32_t>& ids = documents.ids;
  hashed(ids_, bytes_of(ids));
  if (id_bytes_ == 2) {
    sink_(bytes_of(std::vector<uint16_t>(ids.begin(), ids.end())));
  } else {
    sink_(bytes_of(ids));
  }
  if (summary_.labels > 0) add_labels(std::span(ids).first(ids.size() - documents.labels.size()));
  add_labels(documents.labels);

  std::vector<int64_t> ends = documents.ends;
  for (int64_t& end : ends) end += static_cast<int64_t>(summary_.tokens);
  ends_.spill.write(hashed(ends_, bytes_of(ends)));
  summary_.documents += ends.size();
  summary_.tokens += ids.size();
  int32_t largest = -1;
  for (const int32_t id : ids) largest = std::max(largest, id);
  for (const int32_t label : documents.labels) largest = std::max(largest, label);
  if (largest >= vocabulary_) {
    throw ValueError(
        absl::StrCat("the data has the id ", largest, ", but the model has only ", vocabulary_, " tokens"));
  }
  summary_.vocabulary = std::max<uint64_t>(summary_.vocabulary, int64_t{largest} + 1);
}

void TokenFileWriter::pad(uint64_t written) { sink_(bytes_of(std::string(padded(written) - written, '\0'))); }

TokenFileSummary TokenFileWriter::finish(uint64_t tokenizer) {
  pad(summary_.tokens * id_bytes_);
  labels_.spill.copy_to(sink_);
  pad(summary_.labels * sizeof(int32_t));
  ends_.spill.copy_to(sink_);
  summary_.tokenizer = tokenizer;
  summary_.fingerprint =
      hash_of(std::array{XXH3_64bits_digest(ids_.hash.get()), XXH3_64bits_digest(labels_.hash.get()),
                         XXH3_64bits_digest(ends_.hash.get())});
  sink_(bytes_of(std::array{summary_}));
  return summary_;
}

}  // namespace weft::train
