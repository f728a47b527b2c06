#include "weft/train/text/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

bool is_in_word(std::string_view character) {
  const auto code = static_cast<int32_t>(utf8::decode(character));
  if (code == 0x200C || code == 0x200D) return true;  // The joiners.
  const utf8proc_category_t category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC;
}

}  // namespace

void AddedTokens::add(const AddedToken& token) {
  if (token.content.empty()) return;
  size_t node = 0;
  for (const char byte : token.content) {
    if (nodes_[node].bytes.find(byte) == std::string::npos) {
      nodes_[node].bytes += byte;
      nodes_[node].children.push_back(nodes_.size());
      nodes_.emplace_back();
    }
    node = nodes_[node].children[nodes_[node].bytes.find(byte)];
  }
  nodes_[node].token = static_cast<int>(tokens_.size());
  tokens_.push_back(token);
}

const AddedToken* AddedTokens::longest_at(std::string_view text) const {
  const AddedToken* longest = nullptr;
  const Node* node = &nodes_.front();
  for (const char byte : text) {
    const size_t child = node->bytes.find(byte);
    if (child == std::string::npos) break;
    node = &nodes_[node->children[child]];
    if (node->token >= 0) longest = &tokens_[node->token];
  }
  return longest;
}

void AddedTokens::encode(std::string_view text, std::vector<int32_t>& ids,
                         const std::function<void(std::string_view)>& between) const {
  size_t done = 0;
  for (size_t at = 0; !tokens_.empty() && at < text.size();) {
    const AddedToken* token = longest_at(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    const size_t begin = at;
    at += token->content.size();
    if (token->single_word &&
        (is_in_word(utf8::last(text.substr(0, begin))) || is_in_word(utf8::first(text.substr(at))))) {
      continue;
    }
    std::string_view before = text.substr(done, begin - std::min(done, begin));
    while (token->strips_left && utf8::is_space(utf8::last(before)))
      before.remove_suffix(utf8::last(before).size());
    if (!before.empty()) between(before);
    ids.push_back(token->id);
    done = std::max(done, at);
    while (token->strips_right && utf8::is_space(utf8::first(text.substr(done))))
      done += utf8::first(text.substr(done)).size();
  }
  if (done < text.size()) between(text.substr(done));
}

}  // namespace weft::train
