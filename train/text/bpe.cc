#include "weft/train/text/bpe.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "weft/dsl/error.h"
#include "weft/train/text/byte_level.h"
#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

void refuse_other_models(const nn::Json& model) {
  // Files from before the field existed are told by their merges.
  if (model["type"].present() ? model["type"].string() != "BPE" : !model["merges"].present())
    model["type"].refuse("but Weft has only BPE with merges");
  if (model["dropout"].number_or(0) != 0) model["dropout"].refuse("but Weft drops no merges");
  for (const char* name : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[name].present() && !model[name].string().empty())
      model[name].refuse("which Weft does not support");
  }
}

std::pair<std::string, std::string> read_pair(const nn::Json& merge) {
  if (merge.is_array()) {
    const std::vector<nn::Json> items = merge.items();
    if (items.size() == 2) return {items[0].string(), items[1].string()};
  } else if (const std::string text = merge.string(); std::ranges::count(text, ' ') == 1) {
    return {text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)};
  }
  merge.refuse(R"(needs to be two tokens, as "a b" or ["a", "b"])");
}

}  // namespace

Bpe::Bpe(const nn::Json& model, bool is_byte_level)
    : is_byte_level_(is_byte_level), fuses_unknown_(model["fuse_unk"].flag_or(false)) {
  refuse_other_models(model);
  const nn::Json vocabulary = model["vocab"];
  Ids spelled;
  for (const std::string& token : vocabulary.keys()) {
    const auto id = static_cast<int32_t>(vocabulary[token].integer(0, kMaxId));
    tokens_.resize(std::max<size_t>(tokens_.size(), id + 1));
    tokens_[id] = token;
    spelled.emplace(token, id);
    if (const auto text = is_byte_level ? from_byte_level(token) : token) ids_.emplace(*text, id);
  }
  read_merges(model["merges"], spelled);

  if (const nn::Json unknown = model["unk_token"]; unknown.present() && spelled.contains(unknown.string()))
    unknown_ = spelled.at(unknown.string());
  const bool falls_back = model["byte_fallback"].flag_or(false);
  if (falls_back && is_byte_level)
    model["byte_fallback"].refuse("which Weft does not support with ByteLevel");
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] = is_byte_level ? find(std::string(1, static_cast<char>(byte)))
                      : falls_back  ? find(fallback_token(byte))
                                    : -1;
  }
  is_whole_ = std::vector<std::atomic<bool>>(tokens_.size());
  if (model["ignore_merges"].flag_or(false)) std::fill(is_whole_.begin(), is_whole_.end(), true);
}

void Bpe::read_merges(const nn::Json& merges, const Ids& spelled) {
  int32_t rank = 0;
  for (const nn::Json& merge : merges.items()) {
    if (merge.is_string() && merge.string().starts_with("#version")) continue;
    const auto id_of = [&](const std::string& token) {
      const auto found = spelled.find(token);
      if (found == spelled.end()) merge.refuse("but the vocabulary lacks " + nn::Json::quote(token));
      return found->second;
    };
    const auto [left, right] = read_pair(merge);
    merges_.insert_or_assign(std::pair{id_of(left), id_of(right)}, Merge{rank++, id_of(left + right)});
  }
}

int32_t Bpe::find(std::string_view text) const {
  const auto found = ids_.find(absl::string_view(text.data(), text.size()));
  return found == ids_.end() ? -1 : found->second;
}

void Bpe::encode(std::string_view word, std::vector<int32_t>& ids) const {
  const int32_t whole = find(word);
  if (whole >= 0 && is_whole_[whole].load(std::memory_order_relaxed)) return ids.push_back(whole);
  const size_t first = ids.size();
  append_unmerged(word, ids);
  merge(ids, first);
  if (ids.size() == first + 1 && ids.back() == whole) is_whole_[whole].store(true, std::memory_order_relaxed);
}

void Bpe::append_unmerged(std::string_view word, std::vector<int32_t>& ids) const {
  const auto byte_id = [&](char byte) { return byte_ids_[static_cast<uint8_t>(byte)]; };
  bool after_unknown = false;
  while (!word.empty()) {
    const std::string_view unit = is_byte_level_ ? word.substr(0, 1) : utf8::first(word);
    word.remove_prefix(unit.size());
    const bool was_unknown = std::exchange(after_unknown, false);
    if (const int32_t id = is_byte_level_ ? -1 : find(unit); id >= 0) {
      ids.push_back(id);
    } else if (std::ranges::all_of(unit, [&](char byte) { return byte_id(byte) >= 0; })) {
      for (const char byte : unit) ids.push_back(byte_id(byte));
    } else if (unknown_ >= 0) {
      if (!was_unknown || !fuses_unknown_) ids.push_back(unknown_);
      after_unknown = true;
    }
  }
}

void Bpe::merge(std::vector<int32_t>& ids, size_t first) const {
  if (ids.size() - first >= std::numeric_limits<int32_t>::max()) throw ValueError("a word has 2 GiB or more");
  const auto count = static_cast<int32_t>(ids.size() - first);
  int32_t* symbols = ids.data() + first;
  // The symbols that are left form a list. A heap has the pairs that can merge: lowest rank first, then
  // leftmost.
  struct Links {
    int32_t previous;
    int32_t next;
  };
  thread_local std::vector<Links> links;
  thread_local std::vector<std::pair<int32_t, int32_t>> heap;
  const auto merge_at = [&](int32_t at) -> const Merge* {
    if (at < 0 || links[at].next == count) return nullptr;
    const auto found = merges_.find(std::pair{symbols[at], symbols[links[at].next]});
    return found == merges_.end() ? nullptr : &found->second;
  };
  const auto offer = [&](int32_t at) {
    if (const Merge* merge = merge_at(at)) {
      heap.emplace_back(merge->rank, at);
      std::push_heap(heap.begin(), heap.end(), std::greater());
    }
  };
  heap.clear();
  links.resize(count);
  for (int32_t at = 0; at < count; ++at) {
    links[at] = {at - 1, at + 1};
    offer(at);
  }
  while (!heap.empty()) {
    std::pop_heap(heap.begin(), heap.end(), std::greater());
    const auto [rank, at] = heap.back();
    heap.pop_back();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;
    const int32_t gone = links[at].next;
    symbols[at] = merge->id;
    symbols[gone] = -1;
    links[at].next = links[gone].next;
    if (links[at].next != count) links[links[at].next].previous = at;
    offer(links[at].previous);
    offer(at);
  }
  ids.erase(std::remove(ids.end() - count, ids.end(), -1), ids.end());
}

}  // namespace weft::train
