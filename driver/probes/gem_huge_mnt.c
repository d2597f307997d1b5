// SPDX-License-Identifier: GPL-2.0-only
/* The GEM core can keep a device's objects in a tmpfs with huge pages. */
#include <drm/drm_gem.h>

typeof(drm_gem_huge_mnt_create(NULL, NULL)) probe;
