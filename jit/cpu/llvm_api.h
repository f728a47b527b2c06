// The part of LLVM's C interface that Weft uses, declared here so that the build needs no LLVM.
#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/jit/runtime/shared_library.h"

namespace weft::jit::cpu::llvm {

using Binary = struct BinaryTag*;
using Buffer = struct BufferTag*;
using Context = struct ContextTag*;
using DataLayout = struct DataLayoutTag*;
using Dylib = struct DylibTag*;
using Failure = struct FailureTag*;
using Jit = struct JitTag*;
using Machine = struct MachineTag*;
using Module = struct ModuleTag*;
using PassOptions = struct PassOptionsTag*;
using Symbol = struct SymbolTag*;
using Architecture = struct ArchitectureTag*;

// Values of LLVMCodeGenOptLevel, LLVMRelocMode, LLVMCodeModel and LLVMCodeGenFileType.
constexpr int kDefaultOptimization = 2;
constexpr int kPositionIndependent = 2;
constexpr int kSmallCodeModel = 3;
constexpr int kObjectFile = 1;

const SharedLibrary& library();

template <class Function>
class Entry {
 public:
  Entry(const char* symbol) : function_(library().find<Function>(symbol)) {}  // NOLINT(*-explicit-*)

  operator Function*() const { return function_; }  // NOLINT(*-explicit-*)

 private:
  Function* function_;
};

/// A function that gives an int gives 0 on success, and may leave a message in its `char**`.
struct Api {
  Entry<void(unsigned*, unsigned*, unsigned*)> version = "LLVMGetVersion";
  Entry<void(char*)> dispose_message = "LLVMDisposeMessage";
  Entry<char*(Failure)> failure_message = "LLVMGetErrorMessage";
  Entry<void(char*)> dispose_failure_message = "LLVMDisposeErrorMessage";

  Entry<char*()> host_triple = "LLVMGetDefaultTargetTriple";
  Entry<char*()> host_processor = "LLVMGetHostCPUName";
  Entry<char*()> host_features = "LLVMGetHostCPUFeatures";
  Entry<int(const char*, Architecture*, char**)> find_architecture = "LLVMGetTargetFromTriple";
  /// Triple, processor and features, then optimization, relocation and code model.
  Entry<Machine(Architecture, const char*, const char*, const char*, int, int, int)> create_machine =
      "LLVMCreateTargetMachine";
  Entry<void(Machine)> dispose_machine = "LLVMDisposeTargetMachine";
  Entry<char*(Machine)> machine_triple = "LLVMGetTargetMachineTriple";
  Entry<DataLayout(Machine)> create_data_layout = "LLVMCreateTargetDataLayout";
  Entry<void(DataLayout)> dispose_data_layout = "LLVMDisposeTargetData";

  /// The bytes, their count and a name, then whether they end in a zero byte.
  Entry<Buffer(const char*, size_t, const char*, int)> view_buffer = "LLVMCreateMemoryBufferWithMemoryRange";
  Entry<Buffer(const char*, size_t, const char*)> copy_buffer = "LLVMCreateMemoryBufferWithMemoryRangeCopy";
  Entry<const char*(Buffer)> buffer_start = "LLVMGetBufferStart";
  Entry<size_t(Buffer)> buffer_size = "LLVMGetBufferSize";
  Entry<void(Buffer)> dispose_buffer = "LLVMDisposeMemoryBuffer";

  Entry<Context()> create_context = "LLVMContextCreate";
  Entry<void(Context)> dispose_context = "LLVMContextDispose";
  Entry<int(Context, Buffer, Module*, char**)> parse = "LLVMParseIRInContext";
  Entry<void(Module, const char*)> set_triple = "LLVMSetTarget";
  Entry<void(Module, DataLayout)> set_data_layout = "LLVMSetModuleDataLayout";
  Entry<PassOptions()> create_pass_options = "LLVMCreatePassBuilderOptions";
  Entry<void(PassOptions)> dispose_pass_options = "LLVMDisposePassBuilderOptions";
  Entry<Failure(Module, const char*, Machine, PassOptions)> run_passes = "LLVMRunPasses";
  Entry<int(Machine, Module, int, char**, Buffer*)> emit = "LLVMTargetMachineEmitToMemoryBuffer";

  Entry<Binary(Buffer, Context, char**)> create_binary = "LLVMCreateBinary";
  Entry<void(Binary)> dispose_binary = "LLVMDisposeBinary";
  Entry<Symbol(Binary)> first_symbol = "LLVMObjectFileCopySymbolIterator";
  Entry<int(Binary, Symbol)> is_past_last_symbol = "LLVMObjectFileIsSymbolIteratorAtEnd";
  Entry<void(Symbol)> next_symbol = "LLVMMoveToNextSymbol";
  Entry<void(Symbol)> dispose_symbol = "LLVMDisposeSymbolIterator";
  Entry<const char*(Symbol)> symbol_name = "LLVMGetSymbolName";
  Entry<uint64_t(Symbol)> symbol_address = "LLVMGetSymbolAddress";
  Entry<uint64_t(Symbol)> symbol_size = "LLVMGetSymbolSize";

  Entry<Failure(Jit*, void* builder)> create_jit = "LLVMOrcCreateLLJIT";
  Entry<Dylib(Jit)> main_dylib = "LLVMOrcLLJITGetMainJITDylib";
  Entry<Failure(Jit, Dylib, Buffer)> add_object = "LLVMOrcLLJITAddObjectFile";
  Entry<Failure(Jit, uint64_t*, const char*)> look_up = "LLVMOrcLLJITLookup";
};

/// LLVM, set up to generate code for the host. Throws a DeviceError that says how to get it.
const Api& api();

/// The library's status, with its version.
LibraryStatus status();

}  // namespace weft::jit::cpu::llvm
