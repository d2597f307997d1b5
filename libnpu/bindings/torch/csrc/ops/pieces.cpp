// SPDX-License-Identifier: MIT
#include "ops/pieces.h"

namespace torch_npu::ops
{

// Enough to keep every worker busy, and little enough to stay in the host's cache.
static constexpr int64_t kPieceBytes = 4 << 20;

Tensor Piece::of(const Tensor &tensor, uint32_t dims) const
{
    at::DimVector kept(tensor.sizes());
    int64_t offset = tensor.storage_offset();

    for (size_t d = 0; d < sizes.size(); d++) {
        if (d < 32 && !(dims >> d & 1))
            continue;
        TORCH_INTERNAL_ASSERT(start[d] + sizes[d] <= tensor.size(d));
        kept[d] = sizes[d];
        offset += start[d] * tensor.stride(d);
    }
    return tensor.sizes().equals(kept) ? tensor : tensor.as_strided(kept, tensor.strides(), offset);
}

std::vector<Piece> pieces(IntArrayRef shape, int64_t bytes_each)
{
    int64_t total = c10::multiply_integers(shape);
    int64_t room = bytes_each ? std::max<int64_t>(kPieceBytes / bytes_each, 1) : total;
    Piece piece{at::DimVector(shape.size(), 0), at::DimVector(shape), 0};

    if (total == 0)
        return {};
    if (total <= room)
        return {piece};

    // Dimension cut is divided. Those after it stay whole, and those before go one at a time.
    int64_t cut = 0, inner = total / shape[0];
    while (inner > room) {
        piece.sizes[cut] = 1;
        inner /= shape[++cut];
    }
    int64_t parts = (shape[cut] - 1) / (room / inner) + 1, step = (shape[cut] - 1) / parts + 1;
    std::vector<Piece> all;

    while (piece.position < total) {
        piece.sizes[cut] = std::min(step, shape[cut] - piece.start[cut]);
        all.push_back(piece);
        piece.position += piece.sizes[cut] * inner;
        for (int64_t d = cut; d >= 0 && (piece.start[d] += piece.sizes[d]) == shape[d]; d--)
            piece.start[d] = 0;
    }
    return all;
}

} // namespace torch_npu::ops
