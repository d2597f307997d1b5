// SPDX-License-Identifier: MIT
/* The gdb stub, packet by packet. The suite `gdb` drives it with gdb itself. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "npu_core.h"
#include "npu_image.h"
#include "packets.h"

#define NOBODY 65534

#define EXPECT(packet, reply) ck_assert_str_eq(ask(packet), reply)

/* Counts in a0 and at 0x100 until a1 is set, and then loads from where a1 points. */
static const uint32_t counter[] = {
    0x00150513, /* 00: addi a0, a0, 1 */
    0x10a03023, /* 04: sd a0, 0x100(zero) */
    0x0000100f, /* 08: fence.i */
    0xfe058ae3, /* 0c: beqz a1, 00 */
    0x0005b603, /* 10: ld a2, 0(a1) */
    0x10500073, /* 14: wfi */
    0x00100073, /* 18: ebreak */
};

static char folder[] = "/tmp/npu-gdb-XXXXXX";
static struct sockaddr_un address = {.sun_family = AF_UNIX};
static struct rig *rig;
static int client;

static int dial(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    close(fd);
    return -1;
}

static void put(const char *text)
{
    ck_assert_int_eq(write(client, text, strlen(text)), strlen(text));
}

static int next_byte(void)
{
    unsigned char byte;

    return read(client, &byte, 1) == 1 ? byte : EOF;
}

static void tell(const char *packet)
{
    char framed[0x2000];
    uint8_t sum = 0;

    for (const char *c = packet; *c; c++)
        sum += *c;
    snprintf(framed, sizeof(framed), "$%s#%02x", packet, sum);
    put(framed);
    ck_assert_int_eq(next_byte(), '+');
}

static const char *reply(void)
{
    static char text[0x2000];
    size_t length = 0;
    uint8_t sum = 0;

    ck_assert_int_eq(next_byte(), '$');
    for (int byte; (byte = next_byte()) != '#'; sum += byte)
        text[length++] = (char)byte;
    text[length] = '\0';

    char high = (char)next_byte();

    ck_assert_int_eq(strtol((char[]){high, (char)next_byte(), 0}, NULL, 16), sum);
    return text;
}

static const char *ask(const char *packet)
{
    tell(packet);
    return reply();
}

static uint64_t reg(size_t number)
{
    char digits[17] = {0};

    memcpy(digits, ask("g") + 16 * number, 16);
    return __builtin_bswap64(strtoull(digits, NULL, 16));
}

#define A0 reg(10)
#define PC reg(32)

static void make_device(void)
{
    ck_assert_ptr_nonnull(mkdtemp(folder));
    snprintf(address.sun_path, sizeof(address.sun_path), "%s/socket", folder);
    rig = rig_create_device(1);
}

static void boot_counter(void)
{
    static uint8_t file[NPU_IMAGE_MAX_SIZE];

    rig_start(rig, file, rig_seal(file, counter, sizeof(counter)));
}

static bool clock_runs(void)
{
    uint64_t before = rig_read(rig, NPU_REG_TIME);

    usleep(100);
    return rig_read(rig, NPU_REG_TIME) != before;
}

static void attach_to_counter(void)
{
    make_device();
    ck_assert_int_eq(npu_model_api.debug(rig->model, address.sun_path, true), 0);
    boot_counter();
    RIG_AWAIT(!clock_runs());
    client = dial();
    EXPECT("?", "S05");
}

/* The folder can go only if the socket has. */
static void finish(void)
{
    rig_destroy(rig);
    ck_assert_int_eq(rmdir(folder), 0);
}

TEST(the_core_waits_at_its_first_instruction_and_steps_one_at_a_time)
{
    attach_to_counter();
    EXPECT("Z0,4,4", "OK");
    for (uint64_t i = 0; i < 9; i++) {
        ck_assert_uint_eq(PC, i % 4 * 4);
        ck_assert_uint_eq(A0, (i + 3) / 4);
        EXPECT("s", "S05");
        ck_assert(!clock_runs());
    }
    finish();
}

TEST(a_breakpoint_is_unseen_and_outlasts_a_fence_and_a_reset)
{
    attach_to_counter();
    EXPECT("Z0,4,4", "OK");
    EXPECT("Z1,4,4", "OK");
    EXPECT("z1,4,4", "OK");
    EXPECT("m4,4", "2330a010");
    for (uint64_t round = 1; round < 4; round++) {
        EXPECT("c", "S05");
        ck_assert(PC == 4 && A0 == round);
        EXPECT("s", "S05");
    }
    boot_counter();
    EXPECT("c", "S05");
    ck_assert(PC == 4 && A0 == 1);
    finish();
}

TEST(a_watchpoint_stops_the_core_before_the_access)
{
    attach_to_counter();
    EXPECT("Z3,100,8", "OK");
    EXPECT("Z2,f8,8", "OK");
    EXPECT("Z2,108,8", "OK");
    EXPECT("Z2,107,1", "OK");
    EXPECT("c", "T05watch:107;");
    EXPECT("m100,1", "00");
    EXPECT("z2,107,1", "OK");
    EXPECT("Pb=0001000000000000", "OK");
    EXPECT("c", "T05rwatch:100;");
    ck_assert_uint_eq(PC, 0x10);
    for (int i = 3; i <= 16; i++) {
        char packet[32];

        snprintf(packet, sizeof(packet), "Z4,%x,1", i);
        EXPECT(packet, i < 16 ? "OK" : "E01");
    }
    finish();
}

TEST(written_code_runs_and_the_shared_window_is_the_hosts)
{
    attach_to_counter();
    EXPECT("s", "S05");
    EXPECT("M0,4:13055500", "OK"); /* addi a0, a0, 5 */
    EXPECT("P20=0000000000000000", "OK");
    EXPECT("s", "S05");
    ck_assert_uint_eq(A0, 6);
    EXPECT("M10000001,2:abcd", "OK");
    ck_assert_uint_eq(rig_read(rig, NPU_REG_SHARED), 0xcdab00);
    EXPECT("m3ffffe,8", "0000");
    finish();
}

TEST(an_exception_can_be_mended_and_crashes_the_core_only_if_it_is_passed_on)
{
    attach_to_counter();
    EXPECT("Pb=0000000000000040", "OK");
    EXPECT("c", "S0b");
    ck_assert_uint_eq(PC, 0x10);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_STATE), NPU_CORE_BOOTING);
    EXPECT("Pb=0001000000000000", "OK");
    EXPECT("s", "S05");
    EXPECT("s", "S05");
    EXPECT("c", "S06");
    tell("C06");
    RIG_AWAIT(rig_read(rig, NPU_REG_STATE) == NPU_CORE_CRASHED);
    ck_assert_uint_eq(rig_read(rig, NPU_REG_CRASH_PC), 0x18);
    /* A core that is off can be looked at too. */
    put("\3");
    ck_assert_str_eq(reply(), "S02");
    ck_assert_uint_eq(PC, 0x18);
    finish();
}

TEST(a_busy_core_and_an_idle_one_can_be_interrupted)
{
    attach_to_counter();
    for (int idle = 0; idle < 2; idle++) {
        tell("c");
        RIG_AWAIT(clock_runs());
        usleep(2000);
        put("\3");
        ck_assert_str_eq(reply(), "S02");
        ck_assert(!clock_runs());
        EXPECT("M18,4:6ff0dfff", "OK"); /* j 14 */
        EXPECT("P20=1400000000000000", "OK");
    }
    finish();
}

TEST(a_paused_device_answers_and_steps_once_it_goes_on)
{
    attach_to_counter();
    npu_model_api.set_paused(rig->model, true);
    ck_assert_uint_eq(PC, 0);
    tell("s");
    npu_model_api.set_paused(rig->model, false);
    ck_assert_str_eq(reply(), "S05");
    ck_assert(PC == 4 && !clock_runs());
    finish();
}

TEST(a_client_that_vanishes_leaves_the_core_running_and_another_can_come)
{
    attach_to_counter();
    EXPECT("Z0,0,4", "OK");
    EXPECT("Z2,100,8", "OK");

    int second = dial();

    ck_assert_int_eq(read(second, &(char){0}, 1), 0);
    put("$m0,");
    close(client);
    RIG_AWAIT(clock_runs());
    dial(); /* and says nothing */
    client = dial();
    while (A0 < 2)
        EXPECT("D", "OK");
    finish();
}

TEST(a_probe_does_not_end_the_wait)
{
    make_device();
    ck_assert_int_eq(npu_model_api.debug(rig->model, address.sun_path, true), 0);
    boot_counter();
    RIG_AWAIT(!clock_runs());
    close(dial());
    client = dial();
    ck_assert(PC == 0 && A0 == 0);
    finish();
}

TEST(a_garbled_packet_is_asked_for_again)
{
    static char endless[0x3000] = "$";

    attach_to_counter();
    put("noise$?#00");
    ck_assert_int_eq(next_byte(), '-');
    memset(endless + 1, 'm', sizeof(endless) - 2);
    put(endless);
    put("#00");
    ck_assert_int_eq(next_byte(), '-');
    put("$cut short");
    EXPECT("m0,4", "13051500");
    put("-");
    ck_assert_str_eq(reply(), "13051500");
    finish();
}

TEST(what_cannot_be_done_is_refused)
{
    /* m30000000 is NPU_IO_NEXT, which a read would pop. */
    char packets[] =
        "m m0 m0, m0,4x m400000,1 m30000000,8 m20000000,1 m10000000000000000,1 "
        "M0,4:00 M0,1:zz M20000000,1:00 M0,ffffffffffffffff:00 G00 P0=0100000000000000 "
        "P20=0200000000000000 P21=0000000000000000 P1=00 Z0,2,4 Z0,400000,4 Z5,0,4 "
        "Z2,0,0 c0 Cx qXfer:features:read:other.xml:0,10 "
        "qXfer:features:read:target.xml:ffff,10";

    attach_to_counter();
    for (char *packet = strtok(packets, " "); packet; packet = strtok(NULL, " "))
        ck_assert_msg(strcmp(ask(packet), "E01") == 0, "%s was taken", packet);
    EXPECT("", "");
    EXPECT("vUnknown", "");
    ck_assert_uint_eq(strlen(ask("m0,ffffffffffffffff")), 0x1000);
    ck_assert_uint_eq(PC, 0);
    finish();
}

TEST(random_packets_harm_nothing_but_the_firmware)
{
    static const char *const pieces[] = {
        ",", ",", ":", "=", "0", "1", "4", "20", "3fffc", "3ffffc", "1000fffc", "ffffffffffffffff"};
    unsigned int seed = 1;

    attach_to_counter();
    for (int i = 0; i < 1500; i++) {
        char packet[256] = {"mMPGZzqg?"[rand_r(&seed) % 9]};

        for (int n = rand_r(&seed) % 7; n; n--)
            strcat(packet, pieces[rand_r(&seed) % 12]); // NOLINT(*insecureAPI*)
        ask(packet);
        if (i % 16 == 0)
            ck_assert(strchr("ST", ask("s")[0]));
    }
    finish();
}

TEST(the_socket_is_private)
{
    struct stat status;
    int child;

    umask(0);
    attach_to_counter();
    EXPECT("D", "OK");
    ck_assert_int_eq(stat(address.sun_path, &status), 0);
    ck_assert_int_eq(status.st_mode, S_IFSOCK | 0600);
    /* Root can also try it as another user, first as it is and then with the file opened up. */
    for (int open = 0; geteuid() == 0 && open < 2; open++) {
        chmod(folder, 0755);
        if (open)
            chmod(address.sun_path, 0666);
        if (fork() == 0) {
            int fd = setuid(NOBODY) ? -2 : dial();

            _exit(open ? fd < 0 || read(fd, &(char){0}, 1) != 0 : fd != -1);
        }
        ck_assert(wait(&child) > 0 && child == 0);
    }
    finish();
}

TEST(only_a_stale_socket_is_replaced)
{
    char too_long[sizeof(address.sun_path) + 1] = {0};

    make_device();

    const char *path = address.sun_path;
    int other = socket(AF_UNIX, SOCK_STREAM, 0);

    memset(too_long, 'x', sizeof(too_long) - 1);
    ck_assert_int_eq(npu_model_api.debug(rig->model, too_long, false), ENAMETOOLONG);
    ck_assert_int_eq(npu_model_api.debug(rig->model, "", false), ENOENT);
    ck_assert_int_eq(mknod(path, S_IFREG | 0600, 0), 0);
    ck_assert_int_eq(npu_model_api.debug(rig->model, path, false), EEXIST);
    ck_assert_int_eq(unlink(path), 0);
    ck_assert(!bind(other, (struct sockaddr *)&address, sizeof(address)) && !listen(other, 1));
    ck_assert_int_eq(npu_model_api.debug(rig->model, path, false), EADDRINUSE);
    close(other);
    ck_assert_int_eq(npu_model_api.debug(rig->model, path, false), 0);
    ck_assert_int_eq(npu_model_api.debug(rig->model, path, false), EBUSY);
    npu_model_api.unplug(rig->model);
    ck_assert_int_eq(dial(), -1);
    finish();
}
