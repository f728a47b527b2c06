// All that Weft asks of LLVM, which it opens at run time.
#pragma once

#include <string>

#include "weft/jit/cache/dump.h"
#include "weft/jit/cpu/target.h"

namespace weft::jit::cpu {

/// The processor that this process runs on. Without LLVM it is a placeholder, and nothing compiles.
Target host_target();

/// Compiles a module of LLVM assembly, or finds it in the disk cache, and gives the address of its
/// function `entry`, whose name no different module has. The code stays for the life of the process.
void* compile_and_load(const std::string& assembly, const std::string& entry, const Target& target,
                       const Dump& dump);

}  // namespace weft::jit::cpu
