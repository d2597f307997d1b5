// SPDX-License-Identifier: MIT
// Cuts an operator's work up, so that its temporaries stay small however large its tensors are:
//
//     for (const Piece &piece : pieces(out.sizes(), temporary_bytes_for_each_element))
//         compute(piece.of(out), piece.of(input));
#pragma once

#include "ops/support.h"

namespace torch_npu::ops
{

// A box of a shape, whose elements are consecutive in row-major order.
struct Piece {
    // The same box of a tensor whose first dimensions are the shape's. Those without a bit in dims
    // are left whole.
    Tensor of(const Tensor &tensor, uint32_t dims = ~0U) const;

    at::DimVector start, sizes;
    int64_t position; // of its first element
};

// Covers the shape in row-major order. A piece's temporaries come to 4 MiB at most, unless one
// element needs more. A shape without elements has no pieces.
std::vector<Piece> pieces(IntArrayRef shape, int64_t bytes_each);

} // namespace torch_npu::ops
