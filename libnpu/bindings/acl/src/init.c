// SPDX-License-Identifier: MIT
/* The library's start and end, and what it says about itself. */
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static atomic_bool initialized;

/* Programs pass a JSON file, which mostly holds no setting. */
static aclError check_configuration(const char *path)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    FILE *file = fopen(path, "re");
    char text[4096];
    size_t length = file ? fread(text, 1, sizeof(text) - 1, file) : 0;
    int error = !file || ferror(file) ? errno : 0;

    if (file)
        fclose(file);
    if (error)
        return npu_acl_fail(ACL_ERROR_INVALID_FILE, "aclInit: configPath %s: %s", path,
                            strerror(error));
    text[length] = '\0';

    const char *start = text + (strncmp(text, byte_order_mark, 3) == 0 ? 3 : 0);
    int blank = 0, object = 0;

    sscanf(start, " %n{ } %n", &blank, &object);
    if (start + (object ? object : blank) != text + length)
        return npu_acl_fail(ACL_ERROR_FEATURE_UNSUPPORTED,
                            "aclInit: configPath %s holds more than {}, and no setting is "
                            "implemented",
                            path);
    return ACL_SUCCESS;
}

aclError aclInit(const char *configPath)
{
    int count;

    if (configPath && *configPath)
        ACL_TRY(check_configuration(configPath));
    ACL_TRY(ACL_STATUS(npu_device_count(&count)));
    if (atomic_exchange(&initialized, true))
        return npu_acl_fail(ACL_ERROR_REPEAT_INITIALIZE, "aclInit: it has been called already");
    return ACL_SUCCESS;
}

aclError aclFinalize(void)
{
    aclError error = ACL_SUCCESS;

    if (!atomic_exchange(&initialized, false))
        return npu_acl_fail(ACL_ERROR_REPEAT_FINALIZE, "aclFinalize: there is no aclInit to undo");
    for (int device = 0; device < NPU_MAX_DEVICES; device++) {
        npu_status status = npu_device_is_open(device) ? npu_device_synchronize(device) : NPU_OK;

        if (status != NPU_OK)
            error = ACL_STATUS(status);
    }
    return error;
}

aclError aclrtGetVersion(int32_t *majorVersion, int32_t *minorVersion, int32_t *patchVersion)
{
    char *end;

    ACL_REQUIRE_POINTER(majorVersion);
    ACL_REQUIRE_POINTER(minorVersion);
    ACL_REQUIRE_POINTER(patchVersion);
    *majorVersion = strtol(npu_version(), &end, 10);
    *minorVersion = strtol(end + 1, &end, 10);
    *patchVersion = strtol(end + 1, &end, 10);
    return ACL_SUCCESS;
}

aclError aclrtGetRunMode(aclrtRunMode *runMode)
{
    ACL_REQUIRE_POINTER(runMode);
    *runMode = ACL_HOST;
    return ACL_SUCCESS;
}

const char *aclrtGetSocName(void)
{
    return "Ascend" ASCEND_CHIP;
}
