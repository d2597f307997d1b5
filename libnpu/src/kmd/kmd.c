// SPDX-License-Identifier: MIT
#include "kmd/kmd.h"

#include "base/environment.h"

npu_status npu_kmd_select(const struct npu_kmd_ops **out_ops, int *out_count)
{
    /* In the order of the variable's choices. */
    enum {
        AUTOMATIC = -1,
        DRM,
        SIM
    };
    int choice = AUTOMATIC;

    NPU_TRY(npu_env_choice(NPU_ENV_BACKEND, &choice));
    if (choice != SIM) {
        *out_ops = &npu_drm_ops;
        NPU_TRY(npu_drm_ops.enumerate(out_count));
        if (choice == DRM || *out_count)
            return NPU_OK;
    }
    *out_ops = &npu_sim_ops;
    return npu_sim_ops.enumerate(out_count);
}
