// SPDX-License-Identifier: MIT
/* Buffers. */
#include "client.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

int handle_close(int fd, uint32_t handle)
{
    return call(fd, DRM_IOCTL_GEM_CLOSE, &(struct drm_gem_close){.handle = handle});
}

int handle_export(int fd, uint32_t handle)
{
    struct drm_prime_handle prime = {.handle = handle, .flags = DRM_CLOEXEC | DRM_RDWR};

    OK(call(fd, DRM_IOCTL_PRIME_HANDLE_TO_FD, &prime));
    return prime.fd;
}

int handle_import(int fd, int dmabuf, uint32_t *out_handle)
{
    struct drm_prime_handle prime = {.fd = dmabuf};
    int error = call(fd, DRM_IOCTL_PRIME_FD_TO_HANDLE, &prime);

    *out_handle = prime.handle;
    return error;
}

void *map_shared(int fd, uint64_t offset, uint64_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);

    ck_assert_msg(memory != MAP_FAILED, "mmap: %s", strerror(errno));
    return memory;
}

struct buffer buffer_create(struct client *client, uint32_t placement, uint64_t size)
{
    struct drm_npu_bo_create create = {.size = size, .placement = placement};
    uint64_t address = client_reserve(client, size);

    OK(call(client->fd, DRM_IOCTL_NPU_BO_CREATE, &create));
    OK(client_bind(client, create.handle, address, size, 0));
    return (struct buffer){create.handle, address, size, create.mmap_offset,
                           map_shared(client->fd, create.mmap_offset, size)};
}

struct buffer buffer_import(struct client *client, int dmabuf)
{
    struct drm_npu_bo_info info = {0};

    OK(handle_import(client->fd, dmabuf, &info.handle));
    OK(call(client->fd, DRM_IOCTL_NPU_BO_INFO, &info));
    uint64_t address = client_reserve(client, info.size);

    OK(client_bind(client, info.handle, address, info.size, 0));
    return (struct buffer){info.handle, address, info.size, info.mmap_offset, NULL};
}

void buffer_destroy(struct client *client, struct buffer *buffer)
{
    if (buffer->words)
        OK(munmap((void *)buffer->words, buffer->size));
    OK(client_unbind(client, buffer->address, buffer->size));
    OK(handle_close(client->fd, buffer->handle));
}

static uint64_t pattern_word(uint64_t index, uint64_t seed)
{
    return (index + 1) * 0x9e3779b97f4a7c15ULL + seed;
}

void pattern_write(volatile uint64_t *words, uint64_t size, uint64_t seed)
{
    for (uint64_t i = 0; i < size / 8; i++)
        words[i] = pattern_word(i, seed);
}

void pattern_check(const volatile uint64_t *words, uint64_t size, uint64_t seed)
{
    for (uint64_t i = 0; i < size / 8; i++)
        if (words[i] != pattern_word(i, seed))
            ck_abort_msg("word %lu is %#lx, not %#lx", i, words[i], pattern_word(i, seed));
}

bool all_words_are(const volatile uint64_t *words, uint64_t size, uint64_t value)
{
    for (uint64_t i = 0; i < size / 8; i++)
        if (words[i] != value)
            return false;
    return true;
}
