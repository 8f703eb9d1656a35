"""Probes for the simulator's faults on gfx1100, which Triton's larger kernels meet.

They are not in simulator.toml, because no wrong number on this arch needs an excuse.
"""

from gfxsmith.validate.simulation import SimulatorFault


def _fault(summary: str, assembly: str, registers: str) -> SimulatorFault:
    """`assembly` leaves 7 in %0 in both waves. %1 is the address of the kernel's arguments."""
    clobbers = ", ".join(f'"{name}"' for name in registers.split())
    lines = "\\n".join(line.strip() for line in assembly.strip().splitlines())
    probe = f"""
extern "C" __global__ void probe(unsigned* right) {{
    __shared__ unsigned found[64];
    unsigned out;
    asm volatile("{lines}" : "=v"(out) : "s"(__builtin_amdgcn_kernarg_segment_ptr()) : {clobbers});
    found[threadIdx.x] = out;
    __syncthreads();
    *right = found[0] == 7 && found[32] == 7;
}}
"""
    return SimulatorFault(summary, probe)


RDNA_FAULTS = {
    "v128": _fault(
        "writes a 16-bit result for v128 or above to the register 128 below",
        """
        v_mov_b32 v8, 7
        v_cvt_f16_f32_e64 v136, 1.0
        v_mov_b32 %0, v8
        """,
        "v8 v136",
    ),
    "vcc_hi": _fault(
        "clears vcc_hi when a wave of 32 lanes compares",
        """
        s_mov_b32 vcc_hi, 7
        v_cmp_eq_u32_e32 vcc_lo, 0, v0
        v_mov_b32 %0, vcc_hi
        """,
        "vcc",
    ),
    "s102": _fault(
        "takes s102 and s103 for the scratch address",
        """
        s_load_b32 s20, %1, 0
        s_load_b32 s102, %1, 0
        s_waitcnt lgkmcnt(0)
        s_xor_b32 s20, s20, s102
        v_xor_b32_e64 %0, 7, s20
        """,
        "s20 s102 scc",
    ),
    "s104": _fault(
        "gives a wave 104 scalar registers, so that s104 is the next wave's s0",
        """
        s_mov_b32 s0, 7
        s_barrier
        s_mov_b32 s104, 0
        s_barrier
        v_mov_b32 %0, s0
        """,
        "s0 s104",
    ),
}
