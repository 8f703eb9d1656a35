// Read after from-cuda.h: the names that builder/cuda_source.py has written into a source.
#if defined(__HIP__) && !defined(GFXSMITH_FROM_CUDA_RENAMED_H)
#define GFXSMITH_FROM_CUDA_RENAMED_H

#ifdef __HIP_DEVICE_COMPILE__
#define GFXSMITH_CUDA_ARCH 800  // the capability in from-cuda.toml
#endif

#ifdef GFXSMITH_WARPS_OF_32
#define GFXSMITH_UNMASKED(name)                                                                   \
  template <class... Arguments>                                                                   \
  __attribute__((device, always_inline)) inline auto gfxsmith##name(Arguments... arguments) {     \
    return name##_sync(0xffffffffu, arguments...);                                                \
  }
GFXSMITH_UNMASKED(__shfl)
GFXSMITH_UNMASKED(__shfl_up)
GFXSMITH_UNMASKED(__shfl_down)
GFXSMITH_UNMASKED(__shfl_xor)
GFXSMITH_UNMASKED(__ballot)
GFXSMITH_UNMASKED(__any)
GFXSMITH_UNMASKED(__all)
#undef GFXSMITH_UNMASKED
#endif

#endif
