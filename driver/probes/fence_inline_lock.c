// SPDX-License-Identifier: GPL-2.0-only
/* A fence can have a lock of its own. */
#include <linux/dma-fence.h>

int probe = DMA_FENCE_FLAG_INLINE_LOCK_BIT;
