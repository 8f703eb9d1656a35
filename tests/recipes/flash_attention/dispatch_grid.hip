// Runs several builds of CK's generated dispatchers on the CPU. In place of the kernels, `pick`
// notes which were asked for. builds.inc, written by the test, holds the dispatchers.
//
// Prints a line for each build with the kernels that it compiles. Then, for each call on standard
// input, a line with each build's outcome: kernel numbers, "none", or "refused: MESSAGE".
#include "fmha_fwd.hpp"
#define FmhaMasks FmhaBwdMasks
#include "fmha_bwd.hpp"
#undef FmhaMasks

#include <cstdio>
#include <cstring>
#include <iostream>
#include <map>
#include <stdexcept>
#include <typeindex>

static std::string picked;

static void note(const std::type_info& kernel) {
    static std::map<std::type_index, size_t> numbers;
    picked += std::to_string(numbers.emplace(kernel, numbers.size()).first->second) + " ";
}

template <class Traits, class Arch = void> struct kernel {};

template <class Traits, class Arch = void, class Args>
float pick(const ck_tile::stream_config&, const Args&) {
    note(typeid(kernel<Traits, Arch>));
    return 0;
}

template <class Traits, class Arch = void, class Args>
void pick_one_of_several(const ck_tile::stream_config& s, Args a) {
    pick<Traits, Arch>(s, a);
}

template <class...> const char* no_name() { return ""; }

namespace ck_tile {
template <class... Launches> float launch_in_turn(const stream_config& s, Launches... launches) {
    (launches(s), ...);
    return 0;
}
}

#define launch_kernel launch_in_turn
#define launch_and_check launch_in_turn
#define fmha_fwd_ pick
#define fmha_fwd_appendkv_ pick
#define fmha_fwd_splitkv_oneshot_ pick_one_of_several
#define fmha_fwd_splitkv_combine_oneshot_ pick_one_of_several
#define fmha_bwd_dot_do_o_oneshot_ pick_one_of_several
#define fmha_bwd_dq_dk_dv_oneshot_ pick_one_of_several
#define fmha_bwd_convert_dq_oneshot_ pick_one_of_several
#define fmha_fwd_splitkv_get_name_ no_name
#define fmha_fwd_splitkv_combine_get_name_ no_name
#define fmha_bwd_dot_do_o_get_name_ no_name
#define fmha_bwd_dq_dk_dv_get_name_ no_name
#define fmha_bwd_convert_dq_get_name_ no_name

struct Build {
    float (*fwd)(fmha_fwd_traits, fmha_fwd_args, const ck_tile::stream_config&);
    float (*appendkv)(fmha_fwd_appendkv_traits, fmha_fwd_appendkv_args, const ck_tile::stream_config&);
    float (*splitkv)(fmha_fwd_splitkv_traits, fmha_fwd_splitkv_args, const ck_tile::stream_config&);
    float (*bwd)(fmha_bwd_traits, fmha_bwd_args, const ck_tile::stream_config&);
    void (*note_kernels)();
};

#include "builds.inc"

// The dispatchers ask HIP for the device's name and size.
static const char* arch;
extern "C" {
hipError_t hipGetDevice(int* device) { return *device = 0, hipSuccess; }
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
    std::strcpy(properties->gcnArchName, arch);
    properties->multiProcessorCount = 304;
    return hipSuccess;
}
}

struct Call {
    std::string api, dtype;
    int head_dim, group, mask, alibi, dropout, deterministic, paged, rope, seqlen_q, seqlen_k;
    int lse, softcap;
};

static float make(const Build& build, const Call& c) {
    static int memory;
    const ck_tile::stream_config stream{};
    auto shared = [&](auto& t, auto& a) {
        t.hdim_q = t.hdim_v = a.hdim_q = a.hdim_v = c.head_dim;
        t.data_type = c.dtype;
        a.seqlen_q = c.seqlen_q;
        a.batch = 2;
        a.nhead_q = a.nhead_k = 4;
    };
    auto attention = [&](auto& t, auto& a) {
        shared(t, a);
        t.is_group_mode = c.group;
        t.mask_type = static_cast<mask_enum>(c.mask);
        t.bias_type = c.alibi ? bias_enum::alibi : bias_enum::no_bias;
        a.max_seqlen_q = c.seqlen_q;
        a.seqlen_k = c.seqlen_k;
    };
    auto forward = [&](auto& t, auto& a) {
        attention(t, a);
        t.is_v_rowmajor = true;
        t.has_lse = c.lse;
        t.has_logits_soft_cap = c.softcap;
    };
    if (c.api == "fwd") {
        fmha_fwd_traits t{};
        fmha_fwd_args a{};
        forward(t, a);
        t.has_dropout = c.dropout;
        return build.fwd(t, a, stream);
    }
    if (c.api == "fwd_splitkv") {
        fmha_fwd_splitkv_traits t{};
        fmha_fwd_splitkv_args a{};
        forward(t, a);
        a.block_table_ptr = c.paged ? &memory : nullptr;
        a.seqlen_k_ptr = c.group ? nullptr : &memory;
        return build.splitkv(t, a, stream);
    }
    if (c.api == "fwd_appendkv") {
        fmha_fwd_appendkv_traits t{};
        fmha_fwd_appendkv_args a{};
        shared(t, a);
        t.is_v_rowmajor = true;
        t.rope_type = static_cast<rope_enum>(c.rope);
        a.block_table_ptr = c.paged ? &memory : nullptr;
        return build.appendkv(t, a, stream);
    }
    fmha_bwd_traits t{};
    fmha_bwd_args a{};
    attention(t, a);
    t.has_dropout = c.dropout;
    t.is_deterministic = c.deterministic;
    return build.bwd(t, a, stream);
}

int main(int, char** argv) {
    arch = argv[1];
    std::ios::sync_with_stdio(false);
    std::cin.tie(nullptr);
    for (const Build& build : builds) {
        picked.clear();
        build.note_kernels();
        std::cout << picked << "\n";
    }
    Call c;
    while (std::cin >> c.api >> c.dtype >> c.head_dim >> c.group >> c.mask >> c.alibi >> c.dropout
           >> c.deterministic >> c.paged >> c.rope >> c.seqlen_q >> c.seqlen_k >> c.lse >> c.softcap) {
        for (const Build& build : builds) {
            picked.clear();
            try {
                if (make(build, c) < 0) picked += "none";
            } catch (const std::runtime_error& refusal) {
                picked += std::string("refused: ") + refusal.what();
            }
            std::cout << picked << "|";
        }
        std::cout << "\n";
    }
}
