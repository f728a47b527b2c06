#include "weft/jit/runtime/profile.h"

#include "weft/jit/runtime/launch_log.h"

namespace weft {

Profile::Profile() : log_(std::make_unique<jit::LaunchLog>()), outer_(jit::LaunchLog::open(log_.get())) {}
Profile::~Profile() { jit::LaunchLog::open(outer_); }

std::vector<Profile::Row> Profile::rows() const { return log_->rows(); }
std::string Profile::table() const { return log_->table(); }
std::string Profile::chrome_trace() const { return log_->chrome_trace(); }

}  // namespace weft
