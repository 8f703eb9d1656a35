// Splits each row of a fused projection into its Q, K and V parts.
//
// No header is included, so any clang with the AMDGPU back end compiles this file. Every extent and
// stride comes from `meta`, a MetadataBinding of four tensors, so one binary serves all sizes.

#define DEVICE __attribute__((device, always_inline)) static inline
#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(BLOCK, BLOCK))) void

// A constant, since reading blockDim would add hidden kernel arguments.
enum { BLOCK = 64 };
enum Tensor { QKV, Q, K, V, TENSORS };
enum Axis { ROWS, COLUMNS };
// The blocks of `meta` before these hold buffer lengths, logical lengths and ranks.
enum { SHAPE_OFFSETS = 3 * TENSORS, STRIDE_OFFSETS = 4 * TENSORS };

DEVICE unsigned extent(const unsigned* meta, Tensor tensor, Axis axis) {
    return meta[meta[SHAPE_OFFSETS + tensor] + axis];
}

DEVICE unsigned at(const unsigned* meta, Tensor tensor, unsigned token, unsigned column) {
    const unsigned* strides = meta + meta[STRIDE_OFFSETS + tensor];
    return token * strides[ROWS] + column * strides[COLUMNS];
}

template <typename Element>
DEVICE void split(const Element* qkv, Element* q, Element* k, Element* v, const unsigned* meta) {
    const unsigned token = __builtin_amdgcn_workgroup_id_y();
    const unsigned column = __builtin_amdgcn_workgroup_id_x() * BLOCK + __builtin_amdgcn_workitem_id_x();
    if (token >= extent(meta, QKV, ROWS) || column >= extent(meta, QKV, COLUMNS)) return;

    const unsigned k_start = extent(meta, Q, COLUMNS);
    const unsigned v_start = k_start + extent(meta, K, COLUMNS);
    const Element value = qkv[at(meta, QKV, token, column)];
    if (column < k_start) {
        q[at(meta, Q, token, column)] = value;
    } else if (column < v_start) {
        k[at(meta, K, token, column - k_start)] = value;
    } else {
        v[at(meta, V, token, column - v_start)] = value;
    }
}

// A copy needs only the width of an element: b16 serves f16 and bf16, and b32 serves f32.
typedef unsigned short b16;
typedef unsigned int b32;

KERNEL split_qkv_b16(const b16* qkv, b16* q, b16* k, b16* v, const unsigned* meta) {
    split(qkv, q, k, v, meta);
}

KERNEL split_qkv_b32(const b32* qkv, b32* q, b32* k, b32* v, const unsigned* meta) {
    split(qkv, q, k, v, meta);
}
