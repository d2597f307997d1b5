// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "init.h"

static struct settings guest;

/* The first value for the key after `previous`, which is a value or NULL. */
static char *next_value(const struct settings *settings, const char *key, char *previous)
{
    char *record = previous ? previous + strlen(previous) + 1 : settings->text;
    size_t length = strlen(key);

    for (; record < settings->text + settings->size; record += strlen(record) + 1)
        if (strncmp(record, key, length) == 0 && record[length] == '=')
            return record + length + 1;
    return NULL;
}

const char *settings_find(const struct settings *settings, const char *key)
{
    return next_value(settings, key, NULL);
}

char **settings_list(const struct settings *settings, const char *key)
{
    size_t count = 0;

    for (char *value = NULL; (value = next_value(settings, key, value));)
        count++;
    char **values = calloc(count + 1, sizeof(*values));

    if (!values)
        die("list %s", key);
    for (size_t i = 0; i < count; i++)
        values[i] = next_value(settings, key, i ? values[i - 1] : NULL);
    return values;
}

void settings_read(void)
{
    int fd = open("/settings", O_RDONLY | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) || !(guest.text = malloc(status.st_size)) ||
        read(fd, guest.text, status.st_size) != status.st_size)
        die("read /settings");
    guest.size = status.st_size;
    close(fd);
}

const char *setting(const char *key)
{
    return settings_find(&guest, key);
}

char **setting_list(const char *key)
{
    return settings_list(&guest, key);
}
