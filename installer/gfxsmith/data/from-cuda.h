// Read before each CUDA file of a build with `build.from-cuda`: what nvcc has and HIP lacks.
//
// It includes no header of HIP, since a source may set HIP's macros first. Everything is a
// template, so that a plain function of that name, in the source or in a later HIP, is preferred.
#if defined(__HIP__) && !defined(GFXSMITH_FROM_CUDA_H)
#define GFXSMITH_FROM_CUDA_H
#pragma clang system_header
// Sources rely on getting these through CUDA's headers.
#include <float.h>
#include <stdint.h>

#define GFXSMITH_DEVICE __attribute__((device, always_inline)) inline

#ifndef __trap
template <class = void> GFXSMITH_DEVICE void __trap() { __builtin_trap(); }
#endif

#ifndef __syncwarp
template <class = void> GFXSMITH_DEVICE void __syncwarp(unsigned = ~0u) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
#endif

// torch's Half converts both to float and to __half, and HIP has a shuffle for each.
struct __half;
#define GFXSMITH_OF_HALF(name, Lane)                                                              \
  template <class T, class H = decltype(static_cast<T*>(nullptr)->operator __half())>             \
  GFXSMITH_DEVICE T name(T value, Lane lane) {                                                    \
    return name(H(value.operator __half()), lane);                                                \
  }                                                                                               \
  template <class T, class H = decltype(static_cast<T*>(nullptr)->operator __half())>             \
  GFXSMITH_DEVICE T name(T value, Lane lane, int width) {                                         \
    return name(H(value.operator __half()), lane, width);                                         \
  }
GFXSMITH_OF_HALF(__shfl, int)
GFXSMITH_OF_HALF(__shfl_up, unsigned)
GFXSMITH_OF_HALF(__shfl_down, unsigned)
GFXSMITH_OF_HALF(__shfl_xor, int)
#undef GFXSMITH_OF_HALF

// HIP takes only masks of 64 bits. With one of 32, each half of a wave of 64 lanes acts as a warp.
#if defined(GFXSMITH_WARPS_OF_32) && !defined(__shfl_sync) && !defined(__shfl_up_sync) &&         \
    !defined(__shfl_down_sync) && !defined(__shfl_xor_sync) && !defined(__ballot_sync) &&         \
    !defined(__any_sync) && !defined(__all_sync)
namespace gfxsmith_warp {

GFXSMITH_DEVICE unsigned lane() {
  return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0u));
}

// Read another lane's value. A lane outside [lowest, highest] stands for this one.
template <class T> GFXSMITH_DEVICE T read(T value, int from, int lowest, int highest) {
  int words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, &value, sizeof(T));
  from = from < lowest || from > highest ? lane() : from;
  for (int& word : words) word = __builtin_amdgcn_ds_bpermute(from << 2, word);
  __builtin_memcpy(static_cast<void*>(&value), words, sizeof(T));
  return value;
}

GFXSMITH_DEVICE int first(int width) { return lane() & ~(width - 1); }
GFXSMITH_DEVICE int last(int width) { return lane() | (width - 1); }

GFXSMITH_DEVICE unsigned ballot(unsigned mask, bool vote) {
  constexpr int not_equal = 33;  // as LLVM numbers its comparisons
  return mask & static_cast<unsigned>(__builtin_amdgcn_uicmp(vote, 0, not_equal) >> (lane() & 32));
}

}  // namespace gfxsmith_warp

#define GFXSMITH_WITH_MASK(Mask)                                                                  \
  template <class T> GFXSMITH_DEVICE T __shfl_sync(Mask, T value, int from, int width = 32) {     \
    namespace w = gfxsmith_warp;                                                                  \
    return w::read(value, w::first(width) + (from & (width - 1)), 0, 63);                         \
  }                                                                                               \
  template <class T>                                                                              \
  GFXSMITH_DEVICE T __shfl_up_sync(Mask, T value, unsigned delta, int width = 32) {               \
    namespace w = gfxsmith_warp;                                                                  \
    return w::read(value, w::lane() - (delta & 31), w::first(width), 63);                         \
  }                                                                                               \
  template <class T>                                                                              \
  GFXSMITH_DEVICE T __shfl_down_sync(Mask, T value, unsigned delta, int width = 32) {             \
    namespace w = gfxsmith_warp;                                                                  \
    return w::read(value, w::lane() + (delta & 31), 0, w::last(width));                           \
  }                                                                                               \
  template <class T>                                                                              \
  GFXSMITH_DEVICE T __shfl_xor_sync(Mask, T value, int bits, int width = 32) {                    \
    namespace w = gfxsmith_warp;                                                                  \
    return w::read(value, w::lane() ^ (bits & 31), 0, w::last(width));                            \
  }                                                                                               \
  template <class = void> GFXSMITH_DEVICE unsigned __ballot_sync(Mask mask, int vote) {           \
    return gfxsmith_warp::ballot(mask, vote);                                                     \
  }                                                                                               \
  template <class = void> GFXSMITH_DEVICE int __any_sync(Mask mask, int vote) {                   \
    return gfxsmith_warp::ballot(mask, vote) != 0;                                                \
  }                                                                                               \
  template <class = void> GFXSMITH_DEVICE int __all_sync(Mask mask, int vote) {                   \
    return gfxsmith_warp::ballot(mask, !vote) == 0;                                               \
  }
GFXSMITH_WITH_MASK(unsigned)
GFXSMITH_WITH_MASK(int)
#undef GFXSMITH_WITH_MASK
#endif

#undef GFXSMITH_DEVICE
#endif
