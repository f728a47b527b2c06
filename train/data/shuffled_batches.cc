#include "weft/train/data/shuffled_batches.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/train/data/hash.h"
#include "weft/train/data/permutation.h"
#include "weft/train/data/stream.h"

namespace weft::train {

ShuffledBatches::ShuffledBatches(PackedRows rows, int64_t batch_rows, uint64_t seed)
    : rows_(std::move(rows)), batch_rows_(batch_rows), seed_(seed), pass_rows_(rows_.size()) {
  require_rows();
}

ShuffledBatches::ShuffledBatches(std::unique_ptr<CorpusStream> stream, PackedRows no_rows, int64_t batch_rows,
                                 uint64_t seed)
    : stream_(std::move(stream)),
      on_fault_([](const std::string& message) { throw FileError(message); }),
      rows_(std::move(no_rows)),
      batch_rows_(batch_rows),
      seed_(seed) {
  start_pass(0);
  pass_rows_ = static_cast<int64_t>(rows_.size() * stream_->windows());
  require_rows();
}

ShuffledBatches::ShuffledBatches(std::vector<ShuffledBatches> sources, std::vector<double> weights,
                                 int64_t batch_rows)
    : sources_(std::move(sources)),
      weights_(std::move(weights)),
      rows_({}, 1),
      batch_rows_(batch_rows),
      seed_(0) {
  const auto is_positive = [](double weight) { return weight > 0 && std::isfinite(weight); };
  if (weights_.size() != sources_.size() || !std::ranges::all_of(weights_, is_positive)) {
    throw ValueError(absl::StrCat("ShuffledBatches: the weights are [", absl::StrJoin(weights_, ", "),
                                  "], needs a positive one for each of ", sources_.size(), " sources"));
  }
  for (ShuffledBatches& source : sources_) {
    source.batch_rows_ = 1;
    source.seek(0);
    pass_rows_ += source.rows();
  }
  require_rows();
  batch_rows_ = std::min(batch_rows_, pass_rows_);
}

ShuffledBatches::ShuffledBatches(ShuffledBatches&& other) noexcept = default;
ShuffledBatches& ShuffledBatches::operator=(ShuffledBatches&& other) noexcept = default;
ShuffledBatches::~ShuffledBatches() = default;

void ShuffledBatches::require_rows() const {
  if (pass_rows_ > 0 && batch_rows_ > 0) return;
  throw ValueError(
      absl::StrCat("ShuffledBatches: cannot take batches of ", batch_rows_, " from ", pass_rows_, " rows"));
}

void ShuffledBatches::skip_faults(std::function<void(const std::string&)> report) {
  for (ShuffledBatches& source : sources_) source.skip_faults(report);
  on_fault_ = std::move(report);
}

void ShuffledBatches::start_pass(int64_t pass) {
  pass_ = pass;
  window_ = 0;
  taken_ = 0;
  if (stream_ == nullptr) return;
  stream_->start_pass(hash_of(std::array{pass}, seed_));
  if (!next_window())
    throw FileError(
        "the data has nothing to predict: a document needs two tokens, and a label that is not -100");
}

bool ShuffledBatches::next_window() {
  if (stream_ == nullptr) return false;
  // Frees the last window before the next is made.
  rows_ = PackedRows({}, rows_.seq(), rows_.options());
  taken_ = 0;
  while (std::optional<Corpus> corpus = stream_->next_window(on_fault_)) {
    rows_ = PackedRows(*std::move(corpus), rows_.seq(), rows_.options());
    ++window_;
    if (rows_.size() > 0) return true;
  }
  return false;
}

void ShuffledBatches::advance(Batch* batch) {
  ++steps_;
  for (int64_t wanted = batch_rows_; wanted > 0;) {
    if (taken_ == rows_.size() && !next_window()) {
      if (wanted < batch_rows_) return;
      start_pass(pass_ + 1);
    }
    const uint64_t key = hash_of(std::array{pass_, window_}, seed_);
    std::vector<int64_t> chosen(std::min(wanted, rows_.size() - taken_));
    for (int64_t& row : chosen) row = permuted(taken_++, rows_.size(), key);
    if (batch != nullptr) rows_.append(chosen, *batch);
    wanted -= std::ssize(chosen);
  }
}

// Each source takes its rounded share of the rows that those before it leave. So no count ever falls as
// `rows` grows, and any step's counts are known without the steps before it.
std::vector<int64_t> ShuffledBatches::shares(int64_t rows) const {
  std::vector<int64_t> counts;
  for (auto weight = weights_.begin(); weight != weights_.end(); ++weight) {
    const double share = *weight / std::accumulate(weight, weights_.end(), 0.0);
    rows -= counts.emplace_back(std::llround(share * static_cast<double>(rows)));
  }
  return counts;
}

Batch ShuffledBatches::next() {
  Batch batch;
  if (sources_.empty()) {
    advance(&batch);
    return batch;
  }
  const std::vector<int64_t> counts = shares(++steps_ * batch_rows_);
  for (size_t index = 0; index < sources_.size(); ++index) {
    while (sources_[index].steps_ < counts[index]) sources_[index].advance(&batch);
  }
  return batch;
}

void ShuffledBatches::seek(int64_t steps) {
  if (steps < 0) throw ValueError(absl::StrCat("ShuffledBatches: cannot seek to step ", steps));
  if (!sources_.empty()) {
    const std::vector<int64_t> counts = shares(steps * batch_rows_);
    for (size_t index = 0; index < sources_.size(); ++index) sources_[index].seek(counts[index]);
    steps_ = steps;
  } else if (stream_ == nullptr) {
    const int64_t steps_in_pass = (pass_rows_ - 1) / batch_rows_ + 1;
    start_pass(steps / steps_in_pass);
    taken_ = steps % steps_in_pass * batch_rows_;
    steps_ = steps;
  } else if (steps < steps_) {
    start_pass(0);
    steps_ = 0;
  }
  while (steps_ < steps) advance(nullptr);
}

std::string ShuffledBatches::fingerprint() const {
  std::string of_sources;
  for (const ShuffledBatches& source : sources_) of_sources += source.fingerprint();
  if (!sources_.empty()) return absl::StrFormat("%016x", hash_of(of_sources));
  return absl::StrFormat("%016x", stream_ == nullptr ? rows_.corpus().fingerprint() : stream_->fingerprint());
}

}  // namespace weft::train
