// A stand-in for libamdhip64, compiled against the real HIP headers, so a wrong signature does not
// compile. It runs the smoke kernel's source on the CPU, and aborts on any misuse of the API.
//
// DOUBLE_FAULT is "CALL:WHAT", where WHAT is abort, hang, nothing or an error number. It holds on
// every device, or on DOUBLE_FAULT_DEVICE alone. Each call is added to the file DOUBLE_LOG.
// It is a gfx1100, unless DOUBLE_IS_ANY_ARCH is set.
// There is no device unless the library DOUBLE_COMGR, if one is named, can be opened.

#include <dlfcn.h>
#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

static unsigned block_x, block_y, item_x;
#define __builtin_amdgcn_workgroup_id_x() block_x
#define __builtin_amdgcn_workgroup_id_y() block_y
#define __builtin_amdgcn_workitem_id_x() item_x
#include "split_qkv.hip"

// Handles and device addresses use all 64 bits, and the host cannot read through them.
static const uintptr_t MODULE = 0xA000000100000001, FUNCTION = 0xB000000100000000;
static uintptr_t next_address = 0xC000000100000000;
static std::map<const void*, std::vector<char>> memory;
static int device = -1;
static bool started, running;

static std::string fault_in(const std::string& call) {
    if (const char* path = getenv("DOUBLE_LOG")) {
        FILE* log = fopen(path, "a");
        fprintf(log, "%d %d %s\n", getpid(), device, call.c_str());
        fclose(log);
    }
    const char *fault = getenv("DOUBLE_FAULT"), *only = getenv("DOUBLE_FAULT_DEVICE");
    if (!fault || std::string(fault).rfind(call + ":", 0) || (only && atoi(only) != device)) return "";
    const std::string what = fault + call.size() + 1;
    if (what == "abort") fputs("Memory access fault by GPU node-1\n", stderr), abort();
    if (what == "hang") pause();
    return what;
}

__attribute__((destructor)) static void at_exit() { fault_in("exit"); }

#define ENTER \
    if (auto what = fault_in(__func__); !what.empty()) return hipError_t(atoi(what.c_str()))

template <typename T>
static T* on_host(void* address) {
    return reinterpret_cast<T*>(memory.at(address).data());
}

template <typename T, typename Kernel>
static void call(Kernel kernel, void** a) {
    kernel(on_host<T>(a[0]), on_host<T>(a[1]), on_host<T>(a[2]), on_host<T>(a[3]),
           on_host<unsigned>(a[4]));
}

// The names are the real library's.
const char* hipGetErrorName(hipError_t error) {
    void* real = dlsym(dlopen(REAL_LIBRARY, RTLD_NOW), __func__);
    return reinterpret_cast<decltype(&hipGetErrorName)>(real)(error);
}

hipError_t hipInit(unsigned flags) {
    ENTER;
    assert(flags == 0);
    const char* comgr = getenv("DOUBLE_COMGR");
    if (comgr && !dlopen(comgr, RTLD_NOW)) return hipErrorNoDevice;
    started = true;
    return hipSuccess;
}

hipError_t hipSetDevice(int number) {
    assert(started);
    const char* mask = getenv("HIP_VISIBLE_DEVICES");
    if (mask && number) return hipErrorInvalidDevice;
    device = mask ? atoi(mask) : number;
    ENTER;
    return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
    ENTER;
    const auto* header = static_cast<const Elf64_Ehdr*>(image);
    assert(device >= 0 && !memcmp(header->e_ident, ELFMAG, SELFMAG));
    const unsigned arch = header->e_flags & 0xff, gfx1100 = 0x41;
    if (header->e_machine != EM_AMDGPU || arch != (getenv("DOUBLE_IS_ANY_ARCH") ? arch : gfx1100)) {
        return hipErrorNoBinaryForGpu;
    }
    *module = reinterpret_cast<hipModule_t>(MODULE);
    return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
    ENTER;
    assert(uintptr_t(module) == MODULE);
    const std::map<std::string, int> bits = {{"split_qkv_b16", 16}, {"split_qkv_b32", 32}};
    *function = reinterpret_cast<hipFunction_t>(FUNCTION + bits.at(name));
    return hipSuccess;
}

hipError_t hipMalloc(void** address, size_t size) {
    ENTER;
    *address = reinterpret_cast<void*>(next_address += 0x100000000);
    memory[*address].resize(size);
    return hipSuccess;
}

hipError_t hipMemcpy(void* to, const void* from, size_t size, hipMemcpyKind kind) {
    ENTER;
    assert(!running && (kind == hipMemcpyHostToDevice || kind == hipMemcpyDeviceToHost));
    auto& buffer = memory.at(kind == hipMemcpyHostToDevice ? to : from);
    assert(size == buffer.size());
    kind == hipMemcpyHostToDevice ? memcpy(buffer.data(), from, size) : memcpy(to, buffer.data(), size);
    return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned size_x, unsigned size_y, unsigned size_z,
                                 unsigned shared_bytes, hipStream_t stream, void** parameters,
                                 void** extra) {
    ENTER;
    assert(grid_z == 1 && size_x <= BLOCK && size_y == 1 && size_z == 1);
    assert(!shared_bytes && !stream && !parameters);
    assert(extra[0] == HIP_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == HIP_LAUNCH_PARAM_BUFFER_SIZE);
    assert(extra[4] == HIP_LAUNCH_PARAM_END && *static_cast<size_t*>(extra[3]) == 5 * sizeof(void*));
    const uintptr_t bits = uintptr_t(function) - FUNCTION;
    assert(bits == 16 || bits == 32);
    void** arguments = static_cast<void**>(extra[1]);
    for (block_y = 0; block_y < grid_y; block_y++)
        for (block_x = 0; block_x < grid_x; block_x++)
            for (item_x = 0; item_x < size_x; item_x++)
                bits == 16 ? call<b16>(split_qkv_b16, arguments) : call<b32>(split_qkv_b32, arguments);
    running = true;
    return hipSuccess;
}

hipError_t hipDeviceSynchronize() {
    ENTER;
    running = false;
    return hipSuccess;
}

hipError_t hipFree(void* address) {
    ENTER;
    assert(memory.erase(address));
    return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) {
    ENTER;
    assert(uintptr_t(module) == MODULE && memory.empty());
    return hipSuccess;
}
