"""The wrapper that stands for cc, c++, hipcc and nvcc in a build with `build.from-cuda`.

It translates nvcc's flags, caches objects, and precompiles torch's headers. It starts once for each
file, so it uses only the standard library.
"""
