// SPDX-License-Identifier: GPL-2.0-only
/* The buddy allocator has moved out of DRM, and is called gpu_buddy. */
#include <linux/gpu_buddy.h>

typeof(gpu_buddy_init) *probe;
