#include "weft/jit/cuda/layout/assign_layouts.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <ranges>
#include <span>
#include <tuple>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/jit/cuda/passes/access.h"

namespace weft::jit::cuda {

using ir::Op;
using ir::OpKind;
using ir::Value;

namespace {

/// A load of a vector up to this long is repeated rather than converted.
constexpr int64_t kShortVector = 256;
constexpr int kSectorBytes = 32;
/// For tiles that no memory operation decides.
constexpr int kDefaultRun = 4;
/// Four times a thread's registers. The assembler would take minutes over much more.
constexpr int kMostPerThread = 1024;
/// A thread that makes a `concat` needs both halves, and one that takes a `slice` needs the whole. So each
/// round of the two, as in a butterfly network, doubles a thread's part of all that comes before. These bound
/// that: the rounds that a cheap value may take, and the registers beyond which a slice's source has its own
/// layout.
constexpr int kMostCheapRounds = 2;
constexpr int kMostWithCopies = 64;

bool has_own_node(const Op& op) {
  return op.kind == OpKind::reduce || (op.writes_view() && op.results.empty());
}

}  // namespace

/// Spreads layouts over a graph whose nodes are the values that are not cheap, and some operations.
class Layouts::Solver {
 public:
  Solver(Layouts& layouts, const std::vector<Fact>& facts)
      : self_(layouts), kernel_(*layouts.kernel_), facts_(facts), nodes_(kernel_.types.size()) {
    for (Value value = 0; value < std::ssize(nodes_); ++value) nodes_[value].bits = self_.bits(value);
    ir::walk(kernel_.body, [&](const Op& op) { add_nodes(op); });
    ir::walk(kernel_.body, [&](const Op& op) { add_edges(op); });
    self_.homes_.resize(nodes_.size());
  }

  void solve() {
    ir::walk(kernel_.body, [&](const Op& op) {
      if (op.kind != OpKind::dot ||
          matrix_instruction(kernel_, op, self_.warps_, *self_.target_).unit == MatrixUnit::fma)
        return;
      const Shape& shape = kernel_.type(op.result()).shape;
      offer(op.result(), accumulator_layout(shape[0], shape[1], self_.warps_));
      dots_.push_back(&op);
    });
    spread();
    for (const Op* dot : dots_) {
      if (const auto layout = self_.operand(*dot, 0, *self_.homes_[dot->result()]))
        offer(dot->operands[0], *layout);
    }
    spread();

    follows_dots_ = false;
    // With the widest elements first, every access of a mixed kernel is dense across a warp.
    std::ranges::stable_sort(order_, std::greater(), [&](size_t i) {
      const Node& node = nodes_[i];
      return std::tuple(node.access != nullptr && node.access->kind == OpKind::send, node.bits,
                        node.access != nullptr && run(node) > 1,
                        node.access == nullptr ? 0 : size_of(kernel_.parameter(*node.access).dtype));
    });
    // A tile that only cheap values join to an access of its size takes the same layout, to share them.
    std::map<int, int> first_runs;
    for (const size_t i : order_) {
      if (self_.homes_[i]) continue;
      const Node& node = nodes_[i];
      if (run(node) > 1) first_runs.emplace(node.bits, run(node));
      self_.homes_[i] = blocked_layout(int64_t{1} << node.bits, self_.warps_,
                                       node.access != nullptr ? run(node) : first_runs.at(node.bits));
      frontier_.push_back(i);
      spread();
    }
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (nodes_[i].relays) self_.homes_[i].reset();
    }
  }

 private:
  struct Edge {
    size_t to;
    BitMap map;
    /// Whether the layout passes only if no thread's bit is dropped.
    bool exact;
    /// Whether it leads from a slice to its source.
    bool widens;
  };
  struct Node {
    int bits = 0;
    bool takes_part = false;
    /// A cheap value that is computed from a tile in shared memory keeps no layout, but passes one on. Its
    /// users then agree, and it is not computed once for each.
    bool relays = false;
    /// The concatenations of slices on the longest way to it, and whether a slice has followed the last.
    int rounds = 0;
    bool sliced = false;
    const Op* access = nullptr;
    std::vector<Edge> edges;

    [[nodiscard]] bool is_linked() const { return takes_part || relays; }
  };

  [[nodiscard]] int run(const Node& node) const {
    return node.access == nullptr ? kDefaultRun : vector_length(kernel_, facts_, *node.access);
  }

  [[nodiscard]] size_t node_of(const Op& op) const {
    return has_own_node(op) ? self_.nodes_.at(&op) : op.result();
  }

  [[nodiscard]] bool is_cheap(const Op& op) const {
    if (op.kind == OpKind::fetch || op.kind == OpKind::receive) return true;
    if (op.kind == OpKind::concat && nodes_[op.result()].rounds > kMostCheapRounds) return false;
    const auto is_free = [&](Value value) { return !nodes_[value].takes_part || nodes_[value].bits == 0; };
    if (op.kind == OpKind::lookup) return is_free(op.operands[1]);
    if (op.kind == OpKind::load) {
      const ir::Type& type = kernel_.type(op.result());
      const bool is_vector = std::ranges::count_if(type.shape, [](int64_t n) { return n > 1; }) <= 1;
      if (!is_vector || type.elements() > kShortVector ||
          kernel_.parameter(op).kind != ir::Parameter::Kind::in)
        return false;
    } else if (!ir::is_pointwise(op.kind)) {
      return false;
    }
    return std::ranges::all_of(op.operands, is_free);
  }

  void include(size_t node) {
    nodes_[node].takes_part = true;
    order_.push_back(node);
  }

  void count_rounds(const Op& op) {
    Node& node = nodes_[op.result()];
    for (const Value operand : op.operands) {
      node.rounds = std::max(node.rounds, nodes_[operand].rounds);
      node.sliced = node.sliced || nodes_[operand].sliced;
    }
    if (op.kind == OpKind::slice) node.sliced = true;
    if (op.kind == OpKind::concat && std::exchange(node.sliced, false)) ++node.rounds;
  }

  void add_nodes(const Op& op) {
    if (ir::is_pointwise(op.kind)) count_rounds(op);
    if (has_own_node(op)) {
      self_.nodes_[&op] = nodes_.size();
      nodes_.push_back({self_.bits(op.operands[0])});
      include(node_of(op));
    }
    const bool cheap = is_cheap(op);
    if (!cheap) std::ranges::for_each(op.results, [&](Value result) { include(result); });
    if (cheap && (op.kind == OpKind::fetch || ir::is_elementwise(op.kind))) {
      nodes_[op.result()].relays =
          op.kind == OpKind::fetch ||
          std::ranges::any_of(op.operands, [&](Value value) { return nodes_[value].relays; });
    }
    if (!cheap && op.access.parameter >= 0) nodes_[node_of(op)].access = &op;
    for (const ir::Region& region : op.regions) {
      for (const Value parameter : region.parameters) include(parameter);
    }
  }

  void lead(size_t from, size_t to, const BitMap& map, bool exact = false, bool widens = false) {
    if (nodes_[from].is_linked() && nodes_[to].is_linked() && nodes_[from].bits > 0)
      nodes_[from].edges.push_back({to, map, exact, widens});
  }

  void tie(size_t a, size_t b) {
    lead(a, b, identity_bits(nodes_[a].bits));
    lead(b, a, identity_bits(nodes_[a].bits));
  }

  void add_edges(const Op& op) {
    if (ir::is_control_flow(op.kind)) {
      for (size_t i = 0; i < op.results.size(); ++i) {
        for (const ir::Region& region : op.regions) tie(op.results[i], carried(region.yields, op)[i]);
        if (op.kind == OpKind::branch) continue;
        tie(op.results[i], carried(op.operands, op)[i]);
        tie(op.results[i], carried(op.regions[0].parameters, op)[i]);
      }
    } else if (ir::is_rearrangement(op.kind)) {
      const BitMap map = source_bits(kernel_, op);
      for (const Value operand : op.operands) {
        lead(op.result(), operand, map, false, op.kind == OpKind::slice && nodes_[operand].rounds > 0);
        if (op.kind != OpKind::broadcast) lead(operand, op.result(), invert(map, self_.bits(operand)), true);
      }
    } else if (op.kind == OpKind::reduce) {
      for (const Value operand : op.operands) tie(node_of(op), operand);
      for (const Value result : op.results)
        lead(node_of(op), result, invert(source_bits(kernel_, op), self_.bits(op.operands[0])));
    } else if (op.access.parameter >= 0) {
      if (op.writes_view()) tie(node_of(op), op.operands[0]);
      if (op.kind == OpKind::atomic && op.update() == ir::Update::compare_exchange)
        tie(node_of(op), op.operands.back());
      for (size_t d = 0; d < op.access.dimensions.size(); ++d) {
        const Value index = op.index(d);
        lead(node_of(op), index,
             broadcast_bits(kernel_.type(op.accessed()).shape, kernel_.type(index).shape));
        if (self_.bits(index) == self_.bits(op.accessed())) tie(node_of(op), index);
      }
    } else if (op.kind == OpKind::dot || op.kind == OpKind::lookup) {
      tie(op.result(), op.operands.back());
    } else if (op.kind != OpKind::fetch && op.kind != OpKind::histogram) {
      for (const Value operand : op.operands) tie(op.result(), operand);
      for (const Value result : std::span(op.results).subspan(1)) tie(op.result(), result);
    }
  }

  /// Whether a warp in this layout would use whole sectors of memory, a few instructions at a time.
  [[nodiscard]] bool suits_memory(const Op& access, const Layout& layout) const {
    // A send's transport was chosen for the layout that suits memory best.
    if (access.kind == OpKind::send) return false;
    const ir::Type& type = kernel_.type(access.accessed());
    if (type.elements() <= kShortVector || !is_row_contiguous(kernel_, access)) return true;
    const auto lanes = std::span(layout.threads).first(kLaneBits);
    // An accumulator has stmatrix to transpose it. Any other tile that would give up its vectors for short
    // pieces of many rows does better through shared memory.
    const auto is_lane = [&](int bit) { return std::ranges::count(lanes, bit) > 0; };
    const int along_row = std::min(ir::log2_of(type.shape.back()), kLaneBits);
    if (!follows_dots_ && layout.run_length() == 1 && layout.register_count() >= kDefaultRun &&
        vector_length(kernel_, facts_, access) > 1 && !std::ranges::all_of(identity_bits(along_row), is_lane))
      return false;
    const int sector = ir::log2_of(std::min<int64_t>(kSectorBytes / size_of(type.dtype), type.shape.back()));
    return std::ranges::any_of(lanes, [&](int bit) { return bit != kNoBit && bit <= sector + 1; }) &&
           std::ranges::none_of(std::span(layout.threads).subspan(kLaneBits),
                                [&](int bit) { return bit != kNoBit && bit < sector; });
  }

  void offer(size_t i, const Layout& layout) {
    const Node& node = nodes_[i];
    if (!node.is_linked() || self_.homes_[i] ||
        (node.access != nullptr && !suits_memory(*node.access, layout)))
      return;
    self_.homes_[i] = layout;
    frontier_.push_back(i);
  }

  void spread() {
    for (; !frontier_.empty(); frontier_.pop_front()) {
      const Layout& layout = *self_.homes_[frontier_.front()];
      for (const Edge& edge : nodes_[frontier_.front()].edges) {
        const Layout moved = layout.through(edge.map, nodes_[edge.to].bits);
        if (edge.widens && moved.copy_mask() != 0 && moved.register_count() > kMostWithCopies) continue;
        if (!edge.exact || moved.copy_mask() == layout.copy_mask()) offer(edge.to, moved);
      }
    }
  }

  Layouts& self_;
  const ir::Kernel& kernel_;
  const std::vector<Fact>& facts_;
  std::vector<Node> nodes_;
  std::vector<size_t> order_;
  std::vector<const Op*> dots_;
  std::deque<size_t> frontier_;
  /// Whether the layouts that spread now are those of the tensor cores.
  bool follows_dots_ = true;
};

Layouts::Layouts(const ir::Kernel& kernel, const std::vector<Fact>& facts,
                 const std::map<Value, SharedValue>& shared, int warps, const Target& target)
    : kernel_(&kernel), shared_(&shared), warps_(warps), target_(&target), wanted_(kernel.types.size()) {
  Solver(*this, facts).solve();
  // What an operation makes is in its own layout, whatever reached its results from their users first.
  ir::walk(kernel.body, [&](const Op& op) {
    for (size_t i = 0; i < op.results.size(); ++i) {
      std::optional<Layout>& home = homes_[op.results[i]];
      if (op.kind == OpKind::scan) home = homes_[op.result()];
      if (op.kind == OpKind::reduce) {
        home =
            of(op).front().through(invert(source_bits(kernel, op), bits(op.operands[0])), bits(op.result()));
      }
      if (op.kind == OpKind::for_loop || op.kind == OpKind::while_loop)
        home = homes_[carried(op.regions[0].parameters, op)[i]];
    }
  });
  collect_wants(kernel.body);
}

std::vector<Layout> Layouts::of(const Op& op) const {
  const size_t node = has_own_node(op) ? nodes_.at(&op) : op.result();
  return homes_[node] ? std::vector{*homes_[node]} : wanted_[node];
}

Layout Layouts::any_layout(Value value) const {
  return homes_[value].value_or(blocked_layout(kernel_->type(value).elements(), warps_, kDefaultRun));
}

std::optional<Layout> Layouts::operand(const Op& op, size_t i, const Layout& layout) const {
  const Value value = op.operands[i];
  const Shape& shape = kernel_->type(value).shape;
  if (shared_->contains(value)) return std::nullopt;
  if (const auto map = operand_bits(*kernel_, op, i)) return layout.through(*map, bits(value));
  if (op.kind == OpKind::lookup && i == 0) return blocked_layout(shape[0], warps_, 1);
  if (op.kind == OpKind::histogram) return any_layout(value);
  if (op.kind != OpKind::dot || i == 2) return layout;
  const MatrixInstruction& instruction = matrix_instruction(*kernel_, op, warps_, *target_);
  const bool in_registers = i == 0 && instruction.unit != MatrixUnit::fma;
  return in_registers ? left_operand_layout(shape[0], shape[1], warps_, instruction.run) : any_layout(value);
}

void Layouts::want(Value value, const Layout& layout) {
  if (const int64_t share = kernel_->type(value).elements() / (int64_t{warps_} * kLanes);
      share > kMostPerThread) {
    throw ResourceError(absl::StrCat(place_of(kernel_->parallel_loop()), ": ", kernel_->name,
                                     ": a tile of shape ", to_string(kernel_->type(value).shape),
                                     " gives a GPU thread ", share, " elements, and the limit is ",
                                     kMostPerThread, "; use smaller tiles or more warps"));
  }
  if (std::ranges::count(wanted_[value], layout) == 0) wanted_[value].push_back(layout);
}

void Layouts::collect_wants(const ir::Region& region) {
  const auto want_scalars = [&](const ir::Values& values) {
    for (const Value value : values) {
      if (bits(value) == 0) want(value, any_layout(value));
    }
  };
  want_scalars(region.yields);
  for (const Op& op : std::views::reverse(region.ops)) {
    if (ir::is_control_flow(op.kind)) {
      want_scalars(op.operands);
      for (size_t i = 0; i < op.results.size(); ++i) {
        const Layout& layout = *homes_[op.results[i]];
        for (const ir::Region& nested : op.regions) want(carried(nested.yields, op)[i], layout);
        if (op.kind != OpKind::branch) want(carried(op.operands, op)[i], layout);
      }
    } else {
      for (const Layout& layout : of(op)) {
        for (size_t i = 0; i < op.operands.size(); ++i) {
          if (const std::optional<Layout> needed = operand(op, i, layout)) want(op.operands[i], *needed);
        }
      }
    }
    for (const ir::Region& nested : op.regions) collect_wants(nested);
  }
}

}  // namespace weft::jit::cuda
