// SPDX-License-Identifier: MIT
#include "runtime.h"

aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode)
{
    ACL_REQUIRE((unsigned int)mode <= ACL_MODEL_RI_CAPTURE_MODE_RELAXED, "mode %d is unknown",
                mode);
    ACL_STREAM(queue, stream);
    return ACL_STATUS(npu_graph_begin_capture(queue, NULL));
}

aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI *modelRI)
{
    npu_graph *graph;

    ACL_REQUIRE_POINTER(modelRI);
    ACL_STREAM(queue, stream);
    ACL_TRY(ACL_STATUS(npu_graph_end_capture(queue, &graph)));
    *modelRI = graph;
    return ACL_SUCCESS;
}

aclError aclmdlRICaptureGetInfo(aclrtStream stream, aclmdlRICaptureStatus *status,
                                aclmdlRI *modelRI)
{
    uint64_t capture;

    ACL_REQUIRE_POINTER(status);
    ACL_STREAM(queue, stream);
    ACL_TRY(ACL_STATUS(npu_graph_get_capture_id(queue, &capture)));
    *status = capture ? ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE : ACL_MODEL_RI_CAPTURE_STATUS_NONE;
    if (modelRI)
        *modelRI = NULL;
    return ACL_SUCCESS;
}

aclError aclmdlRIExecuteAsync(aclmdlRI modelRI, aclrtStream stream)
{
    ACL_REQUIRE_POINTER(modelRI);
    ACL_STREAM(queue, stream);
    return ACL_STATUS(npu_graph_launch(modelRI, queue));
}

aclError aclmdlRIDestroy(aclmdlRI modelRI)
{
    ACL_REQUIRE_POINTER(modelRI);
    return ACL_STATUS(npu_graph_destroy(modelRI));
}
