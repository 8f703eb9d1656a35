// Finds a kernel that is not linked into the extension, for the stubs of first_use.py.
#include <dlfcn.h>
#include <hip/hip_runtime.h>
#include <pybind11/pybind11.h>
#include <stdexcept>
#include <string>

// Only a wheel that compiles at first use defines it.
extern "C" __attribute__((weak)) const char flash_attn_archive[];

void* flash_attn_kernel(void* stub, const char* name, int head_size) {
    const std::string lacking =
        "flash-attn was built without this call's kernel for head size " +
        std::to_string(head_size) +
        ". Run gfxsmith install again, and add --set flash-attention.kernels=all";
    if (!flash_attn_archive) throw std::runtime_error(lacking);
    std::string path;
    {
        pybind11::gil_scoped_acquire gil;
        auto loader = pybind11::module_::import("flash_attn.gfxsmith_first_use");
        auto found = loader.attr("library")(+flash_attn_archive, name, lacking);
        path = pybind11::module_::import("os").attr("fsencode")(found).cast<std::string>();
    }
    // The library links no HIP, so that it gets the very copy that the extension has.
    Dl_info hip, own;
    if (dladdr((void*)hipPeekAtLastError, &hip))
        dlopen(hip.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* real = library && dladdr(stub, &own) ? dlsym(library, own.dli_sname) : nullptr;
    if (real) return real;
    const char* reason = dlerror();
    throw std::runtime_error("flash-attn cannot load a kernel: " + (reason ? reason : path) +
                             ". Delete that file, and call again");
}
