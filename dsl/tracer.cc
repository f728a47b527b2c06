#include "weft/dsl/tracer.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/dsl/trace.h"
#include "weft/dsl/verifier.h"

namespace weft::dsl {
namespace {

using ir::OpKind;

thread_local Tracer* current_tracer = nullptr;
std::atomic<uint32_t> next_serial = 0;

bool is_authors(Location location) {
  const absl::string_view file = location.file_name();
  const absl::string_view own = Location::current().file_name();
  return !file.empty() && !absl::StartsWith(file, own.substr(0, own.rfind('/') + 1)) &&
         !absl::StrContains(file, "weft/dsl/") && !absl::StrContains(file, "include/c++/");
}

}  // namespace

void fail(Location location, const std::string& problem) {
  if (current_tracer != nullptr) location = current_tracer->locate(location);
  throw TraceError(absl::StrCat(location.file_name(), ":", location.line(), ": ", problem));
}

Tracer::Tracer(std::vector<ir::Parameter> parameters, DType index_type)
    : kernel_{.parameters = std::move(parameters), .index_type = index_type},
      serial_(++next_serial),
      outer_(std::exchange(current_tracer, this)) {
  frames_.push_back({.op = {.regions = {{}}}, .identity = next_identity_++});
}

Tracer::~Tracer() { current_tracer = outer_; }

Tracer& Tracer::current() {
  if (current_tracer == nullptr)
    throw TraceError("tiles and views exist only inside a kernel: run it with launch");
  return *current_tracer;
}

void Tracer::abandon(Location loop) noexcept {
  if (current_tracer != nullptr && !current_tracer->abandoned_) current_tracer->abandoned_ = loop;
}

Location Tracer::locate(Location location) {
  if (is_authors(location)) last_location_ = location;
  return last_location_;
}

bool Tracer::in_parallel_loop() const { return frames_.size() > 1 && frames_[1].op.kind == OpKind::parallel; }

void Tracer::check_running() const {
  if (abandoned_)
    fail(*abandoned_, "break, return or goto left this traced loop; use `when` inside it instead");
}

void Tracer::check_visible(Scope scope, Location location) const {
  if (scope.depth >= frames_.size() || frames_[scope.depth].identity != scope.identity) {
    fail(location,
         "a value is used outside the loop or branch that made it; declare a variable before that and assign "
         "to it");
  }
  if (ir::is_combination(frames_.back().op.kind) && scope.depth + 1 != frames_.size()) {
    fail(location, "a combiner may use only its arguments and C++ numbers");
  }
}

int32_t Tracer::index_of(const Tile& tile) const {
  if (tile.variable_.trace != serial_) fail(last_location_, "a tile of another launch is used");
  return tile.variable_.index;
}

ir::Type Tracer::type(const Tile& tile) const { return type(variables_[index_of(tile)].value); }

ir::Value Tracer::new_value(ir::Type type, Scope scope) {
  value_scopes_.push_back(scope);
  return kernel_.add_value(std::move(type));
}

Tile Tracer::declare(ir::Value value) {
  variables_.push_back({value, innermost()});
  return Tile(Tile::Variable{static_cast<int32_t>(variables_.size() - 1), serial_});
}

Tracer::Variable& Tracer::touch(const Tile& tile, Location location) {
  check_running();
  const int32_t index = index_of(tile);
  Variable& variable = variables_[index];
  check_visible(variable.scope, location);
  for (size_t depth = variable.scope.depth + 1; depth < frames_.size(); ++depth) {
    Frame& frame = frames_[depth];
    if (std::ranges::find(frame.captures, index, &Capture::variable) != frame.captures.end()) continue;
    const ir::Value outside = variable.value;
    if (frame.op.kind == OpKind::for_loop || frame.op.kind == OpKind::while_loop) {
      variable.value = new_value(type(outside), {depth, frame.identity});
    }
    frame.captures.push_back({index, outside, variable.value, variable.value});
  }
  return variable;
}

ir::Value Tracer::read(const Tile& tile, Location location) { return touch(tile, locate(location)).value; }

void Tracer::write(const Tile& tile, ir::Value value) {
  Variable& variable = touch(tile, last_location_);
  if (variable.scope.depth == 0 && in_parallel_loop()) {
    fail(last_location_,
         "a variable from before the parallel loop is assigned in it, but its iterations carry nothing");
  }
  variable.value = value;
}

ir::Values Tracer::emit(ir::Op op, const std::vector<ir::Type>& result_types) {
  check_running();
  op.location = locate(op.location);
  for (const ir::Value operand : op.operands) check_visible(value_scopes_[operand], op.location);
  if (!ops().empty() && ops().back().kind == OpKind::parallel) {
    fail(op.location, "the parallel loop must be the last thing in a kernel");
  }
  if (ir::is_combination(frames_.back().op.kind) &&
      ((op.kind != OpKind::constant && !ir::is_elementwise(op.kind)) || result_types.front().rank() > 0)) {
    fail(op.location, "a combiner may only do elementwise arithmetic on scalars");
  }
  for (const ir::Type& type : result_types) op.results.push_back(new_value(type, innermost()));
  return ops().emplace_back(std::move(op)).results;
}

ir::Values Tracer::open(ir::Op op, const std::vector<ir::Type>& parameter_types) {
  check_running();
  if (op.kind == OpKind::parallel && frames_.size() > 1) {
    fail(op.location, "the parallel loop must be a kernel's outermost loop, and there is only one");
  }
  op.regions.emplace_back();
  views_.open(op.kind, op.location);
  frames_.push_back({std::move(op), next_identity_++});
  ir::Values& parameters = frames_.back().op.regions.back().parameters;
  for (const ir::Type& type : parameter_types) parameters.push_back(new_value(type, innermost()));
  return parameters;
}

void Tracer::open_else() {
  check_running();
  Frame& frame = frames_.back();
  for (Capture& capture : frame.captures) {
    capture.after_then = std::exchange(variables_[capture.variable].value, capture.outside);
  }
  views_.open_else();
  frame.op.regions.emplace_back();
  frame.identity = next_identity_++;
}

bool Tracer::carry(Frame& frame, const Capture& capture) {
  const ir::Value at_exit = variables_[capture.variable].value;
  if (at_exit == capture.at_entry && capture.after_then == capture.at_entry) return false;
  ir::Region& last = frame.op.regions.back();
  last.yields.push_back(at_exit);
  if (frame.op.kind == OpKind::branch) {
    frame.op.regions.front().yields.push_back(capture.after_then);
  } else {
    frame.op.operands.push_back(capture.outside);
    last.parameters.push_back(capture.at_entry);
  }
  return true;
}

ir::Values Tracer::close(ir::Values yields, const std::vector<ir::Type>& result_types) {
  check_running();
  for (const ir::Value value : yields) check_visible(value_scopes_[value], frames_.back().op.location);
  Frame frame = std::move(frames_.back());
  frames_.pop_back();
  views_.close();
  ir::Region& region = frame.op.regions.back();
  region.yields = std::move(yields);

  std::vector<ir::Type> types = result_types;
  std::vector<int32_t> changed;
  std::vector<Capture> unchanged;
  for (const Capture& capture : frame.captures) {
    if (carry(frame, capture)) {
      changed.push_back(capture.variable);
      types.push_back(type(capture.outside));
    } else {
      unchanged.push_back(capture);
      variables_[capture.variable].value = capture.outside;
    }
  }
  ir::walk_uses(region, [&](ir::Value& value) {
    const auto capture = std::ranges::find(unchanged, value, &Capture::at_entry);
    if (capture != unchanged.end()) value = capture->outside;
  });

  ir::Values results = emit(std::move(frame.op), types);
  for (size_t i = 0; i < changed.size(); ++i) variables_[changed[i]].value = results[result_types.size() + i];
  return results;
}

ir::Kernel Tracer::finish() {
  check_running();
  kernel_.body = std::move(frames_.front().op.regions.front());
  if (kernel_.body.ops.empty() || kernel_.parallel_loop().kind != OpKind::parallel) {
    throw TraceError("a kernel needs a parallel loop: put its work inside `for (Scalar i : grid(n))`");
  }
  return std::move(kernel_);
}

ir::Kernel trace(std::vector<ir::Parameter> parameters, DType index_type, const std::function<void()>& body) {
  Tracer tracer(std::move(parameters), index_type);
  body();
  ir::Kernel kernel = tracer.finish();
  ir::verify(kernel);
  return kernel;
}

Scalar scalar_argument(int parameter) {
  Tracer& tracer = Tracer::current();
  const DType dtype = tracer.kernel().parameters.at(parameter).dtype;
  return tracer.declare(
      tracer.emit({.kind = OpKind::argument, .attributes = {parameter}}, {{dtype}}).front());
}

}  // namespace weft::dsl
