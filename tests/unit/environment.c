// SPDX-License-Identifier: MIT
/* The table of environment variables, the manual's page and the source name the same ones. */
#include "base/environment.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "harness.h"

#define PAGE "Documentation/reference/environment.md"

static const struct npu_env_variable *find(const char *name)
{
    for (int i = 0; i < NPU_ENV_COUNT; i++)
        if (strcmp(npu_env_variables[i].name, name) == 0)
            return &npu_env_variables[i];
    return NULL;
}

static void require_values(const struct npu_env_variable *variable, const char *values)
{
    char text[64];

    for (const char *const *choice = variable->choices; *choice; choice++) {
        sprintf(text, "`%s`", *choice);
        ck_assert_msg(strstr(values, text), "the row of %s lacks %s", variable->name, text);
    }
    sprintf(text, "%" PRIu64 " to %" PRIu64 " ", variable->low, variable->high);
    if (variable->high && variable->high != UINT64_MAX)
        ck_assert_msg(strcmp(values, text) == 0, "%s is %s, not %s", variable->name, text, values);
}

TEST(the_page_has_a_row_for_each_variable_with_its_values)
{
    FILE *page = fopen(PAGE, "re");
    char line[1024], name[64], values[256];
    int rows[NPU_ENV_COUNT] = {0};

    ck_assert_ptr_nonnull(page);
    while (fgets(line, sizeof(line), page)) {
        if (sscanf(line, "| `%63[A-Z0-9_]` | %255[^|]", name, values) != 2)
            continue;
        const struct npu_env_variable *variable = find(name);

        ck_assert_msg(variable, PAGE " has %s, but base/environment.c does not", name);
        require_values(variable, values);
        rows[variable - npu_env_variables]++;
    }
    fclose(page);
    for (int i = 0; i < NPU_ENV_COUNT; i++)
        ck_assert_msg(rows[i] == 1, PAGE " has %d rows for %s", rows[i], npu_env_variables[i].name);
}

/* Only libnpu can use the table. The binding, the tools and the model call getenv() themselves. */
TEST(the_source_reads_no_other)
{
    // NOLINTNEXTLINE(cert-env33-c)
    FILE *names = popen("grep -rhoIP '(getenv\\(|environ\\.get\\(|environ\\[)\"\\KNPU_\\w+' "
                        "libnpu/src libnpu/tools libnpu/bindings qemu-device/model "
                        "qemu-device/engines",
                        "r");
    char name[64];

    ck_assert_ptr_nonnull(names);
    while (fscanf(names, "%63s", name) == 1)
        ck_assert_msg(find(name), "%s is read, but is not in base/environment.c", name);
    ck_assert_int_eq(pclose(names), 0);
}
