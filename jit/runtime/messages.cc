#include "weft/jit/runtime/messages.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <iostream>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/dsl/printer.h"
#include "weft/jit/runtime/element_position.h"

namespace weft::jit {
namespace {

using ir::Message;
using Words = std::span<const int64_t>;

/// Room for the largest tile, and as much again.
constexpr int64_t kPrintedWords = 2 * ir::kMaxTileElements;

/// A float has the fewest digits that tell it from every other.
std::string element_text(DType dtype, ir::Word word) {
  if (dtype == boolean) return word != 0 ? "true" : "false";
  if (!is_float(dtype)) return absl::StrCat(word);
  const float value = ir::to_float(word);
  if (std::isnan(value)) return "nan";
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

/// Nested brackets from `axis` on, with a line for each row.
std::string tile_text(const ir::Type& type, Words elements, int axis = 0) {
  if (axis == type.rank()) return element_text(type.dtype, elements.front());
  const std::string separator = axis + 1 == type.rank() ? ", " : ",\n" + std::string(axis + 1, ' ');
  const size_t step = elements.size() / type.shape[axis];
  std::string text = "[";
  for (size_t first = 0; first < elements.size(); first += step)
    absl::StrAppend(&text, first == 0 ? "" : separator,
                    tile_text(type, elements.subspan(first, step), axis + 1));
  return text + "]";
}

class LoggingKernel final : public Executable {
 public:
  LoggingKernel(std::unique_ptr<Executable> kernel, std::vector<Message> messages, Runtime& runtime)
      : kernel_(std::move(kernel)), messages_(std::move(messages)), runtime_(runtime) {}

  [[nodiscard]] KernelResources resources() const override { return kernel_->resources(); }
  [[nodiscard]] std::vector<Remark> remarks() const override { return kernel_->remarks(); }
  [[nodiscard]] Code code() const override { return kernel_->code(); }

  void launch(std::span<const Argument> arguments, int64_t bound, Queue& queue) const override {
    std::vector<int64_t> log(1 + messages_.size(), Message::kNoFailure);
    const int64_t header = log[0] = std::ssize(log);
    const bool prints = std::ranges::count(messages_, Message::Kind::print, &Message::kind) > 0;
    const std::array<int64_t, 1> size{header + (prints ? kPrintedWords : 0)};
    const std::array<int64_t, 1> stride{1};
    const std::shared_ptr<void> memory = runtime_.allocator().allocate(size[0] * sizeof(int64_t), queue);
    const auto download = [&] { queue.download(log.data(), memory.get(), log.size() * sizeof(int64_t)); };
    queue.upload(memory.get(), log.data(), log.size() * sizeof(int64_t));

    std::vector<Argument> all(arguments.begin(), arguments.end());
    all.push_back({memory.get(), size, stride});
    kernel_->launch(all, bound, queue);
    download();
    if (log[0] > header) {
      log.resize(std::min(log[0], size[0]));
      download();
      std::cout << printed(Words(log).subspan(header))
                << (log[0] > size[0] ? "... and more, for which there was no room\n" : "") << std::flush;
    }
    throw_first_failure(Words(log).subspan(1, messages_.size()));
  }

 private:
  /// An instance reserves its records in program order, so sorting gives one text on every back end.
  [[nodiscard]] std::string printed(Words rest) const {
    std::vector<Words> records;
    while (!rest.empty()) {
      const size_t length = Message::kRecordHeader + messages_.at(rest[0]).type.elements();
      if (length > rest.size()) break;
      records.push_back(rest.first(length));
      rest = rest.subspan(length);
    }
    std::ranges::stable_sort(records, {}, [](Words record) { return record[1]; });
    std::string text;
    for (const Words record : records) {
      const Message& message = messages_[record[0]];
      absl::StrAppend(&text, "instance ", record[1], ": ", message.text, ": ", to_string(message.type),
                      message.type.rank() > 1 ? " =\n" : " = ",
                      tile_text(message.type, record.subspan(Message::kRecordHeader)), "\n");
    }
    return text;
  }

  void throw_first_failure(Words failures) const {
    const auto instance_of = [](int64_t failure) { return failure / ir::kMaxTileElements; };
    const auto first = std::ranges::min_element(failures, {}, instance_of);
    if (*first == Message::kNoFailure) return;
    const auto& [kind, text, type, location] = messages_[first - failures.begin()];
    const Shape position = element_position(*first % ir::kMaxTileElements, type.shape);
    throw CheckError(absl::StrFormat("%s:%d: %s (instance %d%s)", location.file_name(), location.line(), text,
                                     instance_of(*first),
                                     position.empty() ? "" : ", element " + weft::to_string(position)));
  }

  std::unique_ptr<Executable> kernel_;
  std::vector<Message> messages_;
  Runtime& runtime_;
};

}  // namespace

std::unique_ptr<Executable> with_log(std::unique_ptr<Executable> kernel, std::vector<Message> messages,
                                     Runtime& runtime) {
  return std::make_unique<LoggingKernel>(std::move(kernel), std::move(messages), runtime);
}

}  // namespace weft::jit
