#include "weft/train/text/cuts.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "weft/dsl/error.h"
#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

/// After a cut that fails, so many bytes are passed over, which keeps a search linear with a small factor.
constexpr size_t kStride = 32;

bool keeps_tokens(const Tokenizer& tokenizer, std::string_view text, size_t cut) {
  const std::string_view context = context_of(text.substr(0, cut));
  const std::string_view next = start_of(text.substr(cut));
  try {
    const std::vector<int32_t> left = tokenizer.encode_bare(context, "");
    const std::vector<int32_t> both = tokenizer.encode_bare({context.begin(), next.end()}, "");
    return both.size() > left.size() && std::equal(left.begin(), left.end(), both.begin());
  } catch (const UserError&) {
    // The part that holds the fault reports it, and should not grow to the whole of a faulty file.
    return true;
  }
}

}  // namespace

std::string_view context_of(std::string_view text) {
  if (text.size() <= kCutContext) return text;
  text.remove_prefix(text.size() - kCutContext);
  while (text.size() > kCutContext - 3 && utf8::is_continuation(text.front())) text.remove_prefix(1);
  return text;
}

std::string_view start_of(std::string_view text) {
  size_t size = std::min(kCutContext, text.size());
  while (size > kCutContext - 3 && size < text.size() && utf8::is_continuation(text[size])) --size;
  return text.substr(0, size);
}

std::optional<size_t> find_cut(const Tokenizer& tokenizer, std::string_view text, size_t from, size_t to) {
  const bool cuts_anywhere = tokenizer.is_bytes();
  for (size_t cut = std::max<size_t>(from, 1); cut < std::min(to, text.size()); ++cut) {
    if (cuts_anywhere) return cut;
    if (absl::ascii_isspace(text[cut - 1]) == absl::ascii_isspace(text[cut])) continue;
    if (keeps_tokens(tokenizer, text, cut)) return cut;
    // Where the edge before a space fails, the one after it may hold.
    if (!absl::ascii_isspace(text[cut])) cut += kStride;
  }
  return std::nullopt;
}

std::vector<int32_t> encode_after(const Tokenizer& tokenizer, std::string_view context, std::string_view text,
                                  const std::string& origin) {
  std::vector<int32_t> ids = tokenizer.encode_bare(std::string(context).append(text), origin);
  const auto known = std::min(std::ssize(ids), std::ssize(tokenizer.encode_bare(context, origin)));
  ids.erase(ids.begin(), ids.begin() + known);
  return ids;
}

}  // namespace weft::train
