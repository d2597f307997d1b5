// SPDX-License-Identifier: MIT
/* Firmware that is missing, corrupt, or dies as the driver binds. */
#include "admin.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "../../qemu-device/vm/guest/kernel_log.h"
#include "npu_core.h"
#include "npu_image.h"
#include "npu_regs.h"

#define FOLDER "/lib/firmware/npu"
#define IMAGE  "/lib/firmware/" NPU_IMAGE_NAME

union image {
    struct npu_image_header header;
    uint8_t bytes[NPU_IMAGE_MAX_SIZE];
};

static void seal(union image *image, size_t size)
{
    uint32_t crc = UINT32_MAX;

    for (size_t i = offsetof(struct npu_image_header, format); i < size; i++) {
        crc ^= image->bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    image->header.crc32 = ~crc;
}

/* Reads the real image, and hides it until FOLDER is unmounted. Returns its size. */
static size_t take_image(union image *image)
{
    FILE *file = fopen(IMAGE, "re");

    ck_assert_ptr_nonnull(file);
    size_t size = fread(image, 1, sizeof(*image), file);

    fclose(file);
    OK(mount("tmpfs", FOLDER, "tmpfs", 0, NULL));
    return size;
}

static void put_image(const union image *image, size_t size)
{
    FILE *file = fopen(IMAGE, "we");

    EXPECT(size, fwrite(image, 1, size, file));
    OK(fclose(file));
}

enum damage {
    MISSING,
    MAGIC,
    TRUNCATED,
    BIT_FLIP,
    FORMAT,
    API,
    VERSION,
    NOT_CODE,
    DAMAGES
};

static const char *const complaints[DAMAGES] = {
    [MISSING] = "cannot load firmware npu/npu-fw.bin",
    [MAGIC] = "not a firmware image",
    [TRUNCATED] = "wrong size",
    [BIT_FLIP] = "wrong checksum",
    [FORMAT] = "unknown image format",
    [API] = "incompatible interface version",
    [VERSION] = "unterminated version string",
    [NOT_CODE] = "npu/npu-fw.bin does not start",
};

static size_t damage_image(union image *image, size_t size, enum damage damage)
{
    image->header.magic += damage == MAGIC;
    image->header.format += damage == FORMAT;
    image->header.api_major += damage == API;
    if (damage == VERSION)
        memset(image->header.version, 'v', sizeof(image->header.version));
    if (damage == NOT_CODE)
        memset(image->bytes + sizeof(image->header), 0, size - sizeof(image->header));
    seal(image, size);
    image->bytes[size - 1] ^= damage == BIT_FLIP;
    return size - (damage == TRUNCATED);
}

TEST_LOOP(bad_firmware_fails_the_probe_with_one_line, DAMAGES)
{
    static union image image;
    size_t size = damage_image(&image, take_image(&image), _i);

    if (_i != MISSING)
        put_image(&image, size);
    driver_unbind(0);
    int logs[] = {kernel_log_open(), kernel_log_open(), kernel_log_open()};
    int error = driver_bind(0);

    OK(umount2(FOLDER, MNT_DETACH));
    ck_assert_int_ne(error, 0);
    EXPECT(-1, device_minor(0));
    int complained = kernel_log_count(logs[0], complaints[_i]);
    /* Debian's loader adds a line of its own for each name that it tries. */
    int mentioned =
        kernel_log_count(logs[1], "firmware") - kernel_log_count(logs[2], "firmware: failed to");

    OK(driver_bind(0));
    EXPECT(1, complained);
    EXPECT(1, mentioned);
}

TEST(the_firmware_dies_during_probe)
{
    driver_unbind(0);
    OK(write_text(PARAMETERS "crash_boots", "3"));
    EXPECT(EIO, driver_bind(0));
    EXPECT(-1, device_minor(0));

    OK(write_text(PARAMETERS "crash_boots", "2"));
    OK(driver_bind(0));
    struct client client = client_open(0, DIRECT);

    client_check_works(&client);
}

TEST(firmware_that_interrupts_but_never_answers_is_given_up)
{
    static const uint32_t code[] = {
        0x00000537 | NPU_CORE_IO,                     /*    lui  a0, NPU_CORE_IO */
        0x00053023 | NPU_IO_READY * 8 << 7,           /*    sd   zero, READY(a0) */
        0x00000593 | NPU_IRQ_MAILBOX << 20,           /*    li   a1, NPU_IRQ_MAILBOX */
        0x00b53023 | NPU_IO_INTERRUPT * 8 / 32 << 25, /* 1: sd   a1, INTERRUPT(a0) */
        0x00040637,                                   /*    lui  a2, 0x40 */
        0xfff60613,                                   /* 2: addi a2, a2, -1 */
        0xfe061ee3,                                   /*    bnez a2, 2b */
        0xff1ff06f,                                   /*    j    1b */
    };
    static union image image;
    size_t size = take_image(&image);
    char *usual = strdup(read_text(PARAMETERS "firmware_timeout_ms"));

    memcpy(image.bytes + sizeof(image.header), code, sizeof(code));
    seal(&image, size);
    put_image(&image, size);
    driver_unbind(0);
    int log = kernel_log_open();

    OK(write_text(PARAMETERS "firmware_timeout_ms", "100"));
    int error = driver_bind(0);

    OK(write_text(PARAMETERS "firmware_timeout_ms", usual));
    free(usual);
    OK(umount2(FOLDER, MNT_DETACH));
    EXPECT(EIO, error);
    OK(driver_bind(0));
    ck_assert_int_gt(kernel_log_count(log, "stopped making sense"), 0);
}
