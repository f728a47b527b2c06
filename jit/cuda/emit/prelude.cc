#include "weft/jit/cuda/emit/prelude.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include "weft/dsl/fp8.h"

namespace weft::jit::cuda {
namespace {

constexpr const char* kValues = R"cuda(
#define DEVICE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#ifdef ALL_REGISTERS
#define BOUNDS(threads) __launch_bounds__(threads, 1)
#else
#define BOUNDS(threads) __launch_bounds__(threads)
#endif
using u8 = unsigned char;
using i8 = signed char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
template <class T, int kRank> struct View { T* data; i64 size[kRank]; i64 stride[kRank]; };

template <class T> DEVICE u32 to_bits(T x) { return u32(x) & (~0u >> (32 - 8 * sizeof(T))); }
DEVICE u32 to_bits(f32 x) { return __float_as_uint(x); }
DEVICE u64 to_bits(i64 x) { return x; }
template <class T> DEVICE T from_bits(u64 bits) { return T(bits); }
template <> __device__ __forceinline__ f32 from_bits<f32>(u64 bits) { return __uint_as_float(u32(bits)); }
template <> __device__ __forceinline__ bool from_bits<bool>(u64 bits) { return u8(bits) != 0; }

// Narrow values are packed with plain shifts, which the compiler cancels against unpacking.
DEVICE u32 pack(u16 low, u16 high) { return low | u32(high) << 16; }
template <class T> DEVICE u32 pack(T a, T b, T c, T d) { return to_bits(a) | to_bits(b) << 8 | to_bits(c) << 16 | to_bits(d) << 24; }
DEVICE void unpack(u8* to, u32 word) { to[0] = u8(word), to[1] = u8(word >> 8); }
DEVICE void unpack(u16* to, u32 word) { to[0] = u16(word), to[1] = u16(word >> 16); }
template <int kBytes> struct alignas(kBytes) Words { u32 at[(kBytes + 3) / 4]; };
template <int kCount, class T> DEVICE void to_words(u32* words, const T* values) {
  UNROLL for (int i = 0; i < (kCount * sizeof(T) + 3) / 4; ++i) words[i] = 0;
  UNROLL for (int i = 0; i < kCount; ++i) {
    words[i * sizeof(T) / 4] |= u32(to_bits(values[i])) << i * sizeof(T) % 4 * 8;
    if constexpr (sizeof(T) == 8) words[2 * i + 1] = u32(to_bits(values[i]) >> 32);
  }
}
template <int kCount, class T> DEVICE void from_words(T* values, const u32* words) {
  UNROLL for (int i = 0; i < kCount; ++i) {
    if constexpr (sizeof(T) == 8) values[i] = words[2 * i] | u64(words[2 * i + 1]) << 32;
    else values[i] = from_bits<T>(words[i * sizeof(T) / 4] >> i * sizeof(T) % 4 * 8);
  }
}

DEVICE u32 and_or(u32 x, u32 a, u32 b) { u32 r; asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(r) : "r"(x), "r"(a), "r"(b)); return r; }

#define PACK(type) DEVICE u32 pack_##type(f32 low, f32 high) { \
  u32 r; asm("cvt.rn." #type "x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low)); return r; }
PACK(bf16) PACK(f16)
// With .rn, the assembler fuses none of them.
#define ON_PAIRS(op) DEVICE u32 op##_f16(u32 a, u32 b) { u32 r; asm(#op ".rn.f16x2 %0, %1, %2;" : "=r"(r) : "r"(a), "r"(b)); return r; }
ON_PAIRS(add) ON_PAIRS(sub) ON_PAIRS(mul)
DEVICE f32 from_bf16(u16 x) { return __uint_as_float(u32(x) << 16); }
DEVICE f32 from_f16(u16 x) { f32 r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x)); return r; }
#define FAST(name, op) DEVICE f32 fast_##name(f32 x) { \
  f32 r; asm(#op ".approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }
FAST(rsqrt, rsqrt) FAST(reciprocal, rcp) FAST(exp2, ex2)
// e^x = 2^t * e^r, where r is the little that rounding t left over. For an infinite t it is a NaN, which
// fmaxf drops.
DEVICE f32 fast_exp(f32 x) {
  const f32 t = x * 1.44269502f, r = fmaf(t, 1.90465421e-9f, fmaf(t, -0.693147182f, x));
  return fast_exp2(t) * fmaxf(1 + r, 0.5f);
}
// With a correctly rounded reciprocal, one correction gives the correctly rounded quotient, unless a step
// overflows or underflows (Brisebarre, Muller and Raina, 2004). Subtracting 1 exempts a zero from `least`.
template <int kCount> DEVICE void divide_all(f32 (&x)[kCount], f32 divisor) {
  u32 least = ~0u;
  f32 largest = 0;
  UNROLL for (int i = 0; i < kCount; ++i) {
    least = min(least, 2 * __float_as_uint(x[i]) - 1);
    largest = fmaxf(largest, fabsf(x[i]));
  }
  if (divisor >= 0x1p-24f && divisor <= 0x1p24f && least >= 2 * __float_as_uint(0x1p-96f) && largest <= 0x1p96f) {
    const f32 inverse = 1 / divisor;
    UNROLL for (int i = 0; i < kCount; ++i) {
      const f32 q = __fmul_rn(x[i], inverse);
      x[i] = fmaf(-fmaf(divisor, q, -x[i]), inverse, q);
    }
  } else {
    UNROLL for (int i = 0; i < kCount; ++i) x[i] /= divisor;
  }
}
)cuda";

constexpr const char* kFp8Instructions = R"cuda(
#define FP8(type, ...) \
  DEVICE u32 pack_##type(f32 low, f32 high) { \
    u16 r; asm("cvt.rn.satfinite." #type "x2.f32 %0, %1, %2;" : "=h"(r) : "f"(high), "f"(low)); return r; } \
  DEVICE f32 from_##type(u8 x) { u32 r; asm("cvt.rn.f16x2." #type "x2 %0, %1;" : "=r"(r) : "h"(u16(x))); return from_f16(u16(r)); }
)cuda";

/// See dsl/fp8.h.
constexpr const char* kFp8Arithmetic = R"cuda(
#define FP8(type, largest, shift, scale, smallest_normal, rounder) \
  DEVICE u32 to_##type(f32 x) { \
    const f32 magnitude = fminf(fabsf(x), largest); \
    const f32 addend = __uint_as_float(to_bits(fmaxf(magnitude, smallest_normal)) & 0x7F800000) * rounder; \
    const u32 field = pack_f16(__fsub_rn(__fadd_rn(magnitude, addend), addend) * (1 / scale), 0) >> shift; \
    return to_bits(x) >> 31 << 7 | (x != x ? 0x7F : field); } \
  DEVICE u32 pack_##type(f32 low, f32 high) { return to_##type(low) | to_##type(high) << 8; } \
  DEVICE f32 from_##type(u8 x) { return from_f16((x & 0x80) << 8 | ((x & 0x7F) == 0x7F ? 0x7FFF : (x & 0x7F) << shift)) * scale; }
)cuda";

constexpr const char* kGlobalMemory = R"cuda(
#define LOAD(qualifier, form, clobber) \
  if constexpr (kBytes == 16) asm qualifier("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global" form ".v4.b32 {%0, %1, %2, %3}, [%4];}" \
      : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]) : "l"(from), "r"(+inside) clobber); \
  if constexpr (kBytes == 8) asm qualifier("{.reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global" form ".v2.b32 {%0, %1}, [%2];}" \
      : "+r"(w[0]), "+r"(w[1]) : "l"(from), "r"(+inside) clobber); \
  if constexpr (kBytes == 4) asm qualifier("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global" form ".b32 %0, [%1];}" \
      : "+r"(w[0]) : "l"(from), "r"(+inside) clobber); \
  if constexpr (kBytes == 2) asm qualifier("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global" form ".u16 %0, [%1];}" \
      : "+r"(w[0]) : "l"(from), "r"(+inside) clobber); \
  if constexpr (kBytes == 1) asm qualifier("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global" form ".u8 %0, [%1];}" \
      : "+r"(w[0]) : "l"(from), "r"(+inside) clobber);
template <int kCount, bool kConstant, class T> DEVICE void load(T* to, const T* from, bool inside, T fill) {
  constexpr int kBytes = kCount * sizeof(T);
  u32 w[4];
  UNROLL for (int i = 0; i < kCount; ++i) to[i] = fill;
  to_words<kCount>(w, to);
  if constexpr (kConstant) { LOAD(, ".nc", ) } else { LOAD(volatile, "", : "memory") }
  from_words<kCount>(to, w);
}
template <int kCount, class T> DEVICE void store(T* to, const T (&values)[kCount], bool inside) {
  constexpr int kBytes = sizeof(values);
  u32 w[4] = {};
  to_words<kCount>(w, values);
#define STORE(bytes, form) if constexpr (kBytes == bytes) asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p st.global" form ";}" \
    :: "l"(to), "r"(+inside), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
  STORE(16, ".v4.b32 [%0], {%2, %3, %4, %5}") STORE(8, ".v2.b32 [%0], {%2, %3}")
  STORE(4, ".b32 [%0], %2") STORE(2, ".u16 [%0], %2") STORE(1, ".u8 [%0], %2")
}
// Indices are mostly read in order. A prefetch never faults.
DEVICE void prefetch_beyond(const void* address) {
  asm volatile("prefetch.global.L1 [%0 + 512]; prefetch.global.L2 [%0 + 8192];" :: "l"(address));
}
// One instruction, which no pass splits to keep a pointer for each gathered row across a loop.
template <class T> DEVICE T* advanced(T* start, i32 index, i32 stride) {
  T* address;
  asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(address) : "r"(index), "r"(u32(stride) * u32(sizeof(T))), "l"(start));
  __builtin_assume(__isGlobal(address));
  return address;
}
template <class T> DEVICE void atomic_add(T* to, T x) { atomicAdd(to, x); }
DEVICE void atomic_add(i64* to, i64 x) { atomicAdd(reinterpret_cast<u64*>(to), u64(x)); }
template <class T> DEVICE void atomic_min(T* to, T x) { atomicMin(to, x); }
template <class T> DEVICE void atomic_max(T* to, T x) { atomicMax(to, x); }
)cuda";

constexpr const char* kSharedMemory = R"cuda(
extern __shared__ __align__(1024) char shared[];
template <class T> DEVICE T* shared_array(u32 offset) { return reinterpret_cast<T*>(shared + offset); }
DEVICE u32 shared_address(u32 offset) { return u32(__cvta_generic_to_shared(shared)) + offset; }
// The swizzle is linear, so a register's constant part is applied apart from the thread's.
template <u32 kWidth> DEVICE u32 swizzled(u32 of_thread, u32 of_register) {
  constexpr u32 kPieces = kWidth - 16;
  return (of_thread ^ ((of_thread >> 3 ^ of_register >> 3 ^ of_register) & kPieces)) + (of_register & ~kPieces);
}
template <int kCount, class T> DEVICE void read_shared(T (&values)[kCount], u32 offset) {
  if constexpr (sizeof(values) < 4) {
    UNROLL for (int i = 0; i < kCount; ++i) values[i] = shared_array<T>(offset)[i];
  } else {
    const auto words = *shared_array<Words<sizeof(values)>>(offset);
    from_words<kCount>(values, words.at);
  }
}
template <int kCount, class T> DEVICE void write_shared(const T (&values)[kCount], u32 offset) {
  if constexpr (sizeof(values) < 4) {
    UNROLL for (int i = 0; i < kCount; ++i) shared_array<T>(offset)[i] = values[i];
  } else {
    Words<sizeof(values)> words;
    to_words<kCount>(words.at, values);
    *shared_array<Words<sizeof(values)>>(offset) = words;
  }
}
template <bool kTransposed> DEVICE void read_matrices(u16 (&values)[8], u32 offset) {
  u32 w[4];
#define READ(form) asm volatile("ldmatrix.sync.aligned.x4.m8n8" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
    : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(shared_address(offset)) : "memory");
  if constexpr (kTransposed) READ(".trans") else READ("")
  from_words<8>(values, w);
}
#define MMA(type) DEVICE void mma_##type(f32* upper, f32* lower, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) { \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1)); }
MMA(bf16) MMA(f16)

DEVICE void synchronize(u32 id, u32 threads) { asm volatile("bar.sync %0, %1;" :: "r"(id), "r"(threads) : "memory"); }
DEVICE void signal(u32 id, u32 threads) { asm volatile("bar.arrive %0, %1;" :: "r"(id), "r"(threads) : "memory"); }
DEVICE void init_barriers(u32 first, int barriers, u32 arrivals) {
  for (int i = 0; i < barriers; ++i)
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(shared_address(first + 8 * i)), "r"(arrivals) : "memory");
}
DEVICE void await(u32 barrier, u32 parity) {
  asm volatile("{.reg .pred p; again: mbarrier." WAIT ".parity.shared.b64 p, [%0], %1; @!p bra again;}"
      :: "r"(shared_address(barrier)), "r"(parity) : "memory");
}
DEVICE void arrive(u32 barrier, bool chosen = true) {
  asm volatile("{.reg .pred p; .reg .b64 state; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared.b64 state, [%0];}"
      :: "r"(shared_address(barrier)), "r"(+chosen) : "memory");
}
DEVICE void arrive_as_warp(u32 barrier) { __syncwarp(); arrive(barrier, threadIdx.x % 32 == 0); }
template <int kBytes> DEVICE void copy_async(u32 offset, const void* from, bool inside) {
#define COPY(level) asm volatile("cp.async." level ".shared.global [%0], [%1], %2, %3;" \
    :: "r"(shared_address(offset)), "l"(from), "n"(kBytes), "r"(inside ? kBytes : 0));
  if constexpr (kBytes == 16) COPY("cg") else COPY("ca")
}
DEVICE void arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(shared_address(barrier)) : "memory");
}
DEVICE void await_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
)cuda";

constexpr const char* kAsyncProxy = R"cuda(
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
)cuda";

constexpr const char* kTma = R"cuda(
struct alignas(64) TensorMap { u64 opaque[16]; };
template <class T> DEVICE i32 box_origin(T index) { return i32(max(min(index, T(1 << 30)), T(-(1 << 30)))); }
DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory"); }
// True in one lane, always the same. Unlike a test of the lane's number, it tells the assembler so, which
// otherwise wraps each TMA instruction in a loop over the lanes.
DEVICE bool elect() {
  u32 chosen;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
  return chosen;
}
DEVICE void arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(shared_address(barrier)), "r"(bytes) : "memory");
}
template <int kLeft> DEVICE void await_stores() { asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(kLeft) : "memory"); }
DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
template <int kBuffers, int kBytes> DEVICE u32 take_store_buffer(u32 first, u32& next) {
  await_stores<kBuffers - 1>();
  __syncwarp();
  next = next + 1 == kBuffers ? 0 : next + 1;
  u32 buffer = first + next * kBytes;
  // Keeps the addresses in it from being computed once for all instances, which would hold many registers.
  asm volatile("" : "+r"(buffer));
  return buffer;
}
)cuda";

constexpr const char* kStmatrix = R"cuda(
template <bool kTransposed> DEVICE void write_matrices(const u16 (&values)[8], u32 offset) {
  u32 w[4];
  to_words<8>(w, values);
#define WRITE(form) asm volatile("stmatrix.sync.aligned.x4.m8n8" form ".shared.b16 [%0], {%1, %2, %3, %4};" \
    :: "r"(shared_address(offset)), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
  if constexpr (kTransposed) WRITE(".trans") else WRITE("")
}
)cuda";

constexpr const char* kWgmma = R"cuda(
template <u32 kWidth, u32 kLeading> DEVICE u64 descriptor(u32 offset) {
  constexpr u64 kMode = kWidth == 128 ? 1 : kWidth == 64 ? 2 : 3;
  return ((shared_address(offset) & 0x3FFFF) >> 4 | kLeading >> 4 << 16) | u64(8 * kWidth >> 4) << 32 | kMode << 62;
}
// Keeps the compiler from moving work on these registers across the start or the end of a dot.
// NVRTC does not always unroll a range-for, and the array then lives in local memory.
template <int kCount> DEVICE void pin(f32 (&x)[kCount]) { UNROLL for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(x[i]) :: "memory"); }
template <int kCount, class Word> DEVICE void pin(Word (&x)[kCount]) { UNROLL for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(x[i]) :: "memory"); }
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kLeft> DEVICE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(kLeft) : "memory"); }
)cuda";

constexpr const char* kRegisterReallocation = R"cuda(
template <int kCount> DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(kCount)); }
template <int kCount> DEVICE void keep_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(kCount)); }
)cuda";

constexpr const char* kDependentLaunch = R"cuda(
// Letting the next kernel start only after the wait keeps at most one waiting on the multiprocessors.
DEVICE void follow_previous_kernel() { asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory"); }
)cuda";

std::string fp8_conversions(bool has_instructions) {
  std::string text = has_instructions ? kFp8Instructions : kFp8Arithmetic;
  for (const DType dtype : kDTypes) {
    if (!is_fp8(dtype)) continue;
    const ir::Fp8Format format(dtype);
    absl::StrAppendFormat(&text, "FP8(%s, %af, %d, %af, %af, %af)\n", to_string(dtype), format.largest,
                          format.shift, format.scale, format.smallest_normal, format.rounder);
  }
  return text;
}

}  // namespace

std::string prelude(const Target& target) {
  const Features& has = target.features;
  return absl::StrCat("#define WAIT \"", has.tma ? "try_wait" : "test_wait", "\"", kValues,
                      fp8_conversions(has.fp8_conversion), kGlobalMemory, kSharedMemory,
                      has.has_async_proxy() ? kAsyncProxy : "", has.tma ? kTma : "",
                      has.stmatrix ? kStmatrix : "", has.wgmma ? kWgmma : "",
                      has.register_reallocation ? kRegisterReallocation : "",
                      has.dependent_launch ? kDependentLaunch : "");
}

}  // namespace weft::jit::cuda
