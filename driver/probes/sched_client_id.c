// SPDX-License-Identifier: GPL-2.0-only
/* drm_sched_job_init() takes the file's client id. */
#include <drm/gpu_scheduler.h>

typeof(drm_sched_job_init(NULL, NULL, 1, NULL, 0)) probe;
