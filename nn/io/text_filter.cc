#include "weft/nn/io/text_filter.h"

#include <absl/strings/str_cat.h>
#include <iconv.h>

#include <cerrno>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::nn {

void TextFilter::push(std::string_view bytes, std::string& text) {
  pending_ += bytes;
  if (!started_ && pending_.size() < kMark.size() && !bytes.empty()) return;
  if (!started_ && is_utf16(pending_)) encoding_ = pending_[0] == '\xFF' ? "UTF-16LE" : "UTF-16BE";
  const std::string decoded = encoding_ == nullptr ? std::exchange(pending_, "") : take_utf16(bytes.empty());
  std::string_view rest = decoded;
  if (!std::exchange(started_, true) && rest.starts_with(kMark)) rest.remove_prefix(kMark.size());
  if (rest.empty()) return;
  if (std::exchange(after_return_, rest.ends_with('\r')) && rest.starts_with('\n')) rest.remove_prefix(1);
  append_lines(rest, text);
}

void TextFilter::append_lines(std::string_view bytes, std::string& text) {
  for (size_t at = 0; (at = bytes.find('\r')) != std::string_view::npos;) {
    text.append(bytes, 0, at).push_back('\n');
    bytes.remove_prefix(at + (bytes.substr(at).starts_with("\r\n") ? 2 : 1));
  }
  text += bytes;
}

std::string TextFilter::take_utf16(bool at_end) {
  std::string text(pending_.size() * 2, '\0');
  char* from = pending_.data();
  char* to = text.data();
  size_t unread = pending_.size();
  size_t room = text.size();
  bool is_cut_short = false;
  iconv_t converter = iconv_open("UTF-8", encoding_);
  if (converter != reinterpret_cast<iconv_t>(-1)) {
    is_cut_short = iconv(converter, &from, &unread, &to, &room) == static_cast<size_t>(-1) && errno == EINVAL;
    iconv_close(converter);
  }
  decoded_bytes_ += from - pending_.data();
  if (unread != 0 && (at_end || !is_cut_short)) {
    throw FileError(absl::StrCat(path_.string(), " starts as UTF-16, but cannot be decoded at byte ",
                                 decoded_bytes_, ": save it as UTF-8"));
  }
  pending_.erase(0, pending_.size() - unread);
  text.resize(text.size() - room);
  return text;
}

}  // namespace weft::nn
