#include "weft/train/data/records.h"

#include <algorithm>

#include "weft/dsl/error.h"
#include "weft/train/data/corpus_part.h"

namespace weft::train {

int64_t CorpusRecord::tokens() const {
  int64_t count = 0;
  for (const DocumentSpan& document : documents()) count += document.end - document.begin;
  return count;
}

CorpusRecord::Fate CorpusRecord::fit(const Corpus& corpus, int64_t seq, LongRows long_rows) {
  if (tokens() <= seq) return Fate::whole;
  auto& [first, second] = documents_;
  if (count_ == 1 && (long_rows == LongRows::split || first.is_running_text)) return Fate::split;
  if (long_rows != LongRows::truncate) return Fate::dropped;
  // Each side of a preference gets half of the row, and what the other leaves of its half.
  const int64_t second_size = count_ == 1 ? 0 : second.end - second.begin;
  first.end = std::min(first.end, first.begin + seq - std::min(second_size, seq / 2));
  second.end = std::min(second.end, second.begin + seq - (first.end - first.begin));
  const auto lacks_targets = [&](const DocumentSpan& document) {
    return document.end - document.begin < 2 ||
           (corpus.has_labels() && masks_all(corpus.labels(document.begin, document.end)));
  };
  return std::ranges::any_of(documents(), lacks_targets) ? Fate::truncated_to_nothing : Fate::truncated;
}

std::vector<CorpusRecord> records_in(const Corpus& corpus, const PackingOptions& options, int64_t begin,
                                     int64_t end) {
  const std::vector<DocumentSpan> documents = corpus.documents(begin, end);
  std::vector<CorpusRecord> records;
  for (size_t at = 0; at < documents.size(); ++at) {
    const DocumentSpan& document = documents[at];
    if (options.pairs && document.index % 2 == 1) continue;
    if (options.takes && !options.takes(document.index / (options.pairs ? 2 : 1))) continue;
    if (!options.pairs) {
      records.emplace_back(document);
    } else if (at + 1 < documents.size()) {
      records.emplace_back(document, documents[at + 1]);
    } else {
      const std::vector<DocumentSpan> next = corpus.documents(document.end, document.end + 1);
      if (next.empty())
        throw ValueError("PackedRows: the last document of the corpus has no other to pair with");
      records.emplace_back(document, next.front());
    }
  }
  return records;
}

}  // namespace weft::train
