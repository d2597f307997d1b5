// SPDX-License-Identifier: MIT
/* What the packets of gdb's remote protocol mean. An empty reply says that one is not supported. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "gdb_link.h"
#include "gdb_target.h"

#define PC        32
#define REGISTERS 33
#define MAX_BYTES (NPU_GDB_PACKET_SIZE / 2)

#define REPLY(reply, ...) snprintf(reply, NPU_GDB_PACKET_SIZE + 1, __VA_ARGS__)

/* The parsers move *text past what they take. */

static bool take_word(const char **text, const char *word)
{
    if (strncmp(*text, word, strlen(word)) != 0)
        return false;
    *text += strlen(word);
    return true;
}

static unsigned int digit_value(char digit)
{
    return digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10;
}

static bool take_number(const char **text, uint64_t *out_number)
{
    const char *start = *text;

    for (*out_number = 0; isxdigit((unsigned char)**text); ++*text) {
        if (*out_number >> 60)
            return false;
        *out_number = *out_number << 4 | digit_value(**text);
    }
    return *text != start;
}

static bool take_range(const char **text, uint64_t *out_start, uint64_t *out_size)
{
    return take_number(text, out_start) && take_word(text, ",") && take_number(text, out_size);
}

/* The rest of a packet, which must be exactly this many bytes. */
static bool parse_bytes(const char *text, void *bytes, size_t size)
{
    if (strlen(text) != 2 * size || strspn(text, "0123456789abcdefABCDEF") != 2 * size)
        return false;
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = digit_value(text[2 * i]) << 4 | digit_value(text[2 * i + 1]);
    return true;
}

static void print_bytes(char *reply, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        snprintf(&reply[2 * i], 3, "%02x", ((const uint8_t *)bytes)[i]);
}

/* Each command returns false if it fails. Unless it writes a reply, that is "OK". */

static uint64_t *register_at(struct npu_cpu *cpu, uint64_t number)
{
    return number == PC ? &cpu->pc : &cpu->x[number];
}

static bool read_registers(struct npu_cpu *cpu, char *reply)
{
    for (size_t i = 0; i < REGISTERS; i++)
        print_bytes(&reply[i * 2 * sizeof(uint64_t)], register_at(cpu, i), sizeof(uint64_t));
    return true;
}

/* The interpreter relies on these. */
static bool can_hold(uint64_t number, uint64_t value)
{
    return number == PC ? value % 4 == 0 : number != 0 || value == 0;
}

static bool write_registers(struct npu_cpu *cpu, const char *text)
{
    uint64_t values[REGISTERS];

    if (!parse_bytes(text, values, sizeof(values)) || !can_hold(0, values[0]) ||
        !can_hold(PC, values[PC]))
        return false;
    for (size_t i = 0; i < REGISTERS; i++)
        *register_at(cpu, i) = values[i];
    return true;
}

static bool write_register(struct npu_cpu *cpu, const char *text)
{
    uint64_t number, value;

    if (!take_number(&text, &number) || number >= REGISTERS || !take_word(&text, "=") ||
        !parse_bytes(text, &value, sizeof(value)) || !can_hold(number, value))
        return false;
    *register_at(cpu, number) = value;
    return true;
}

/* The reply may be shorter than what was asked for. */
static bool read_memory(struct npu_gdb_target *target, const char *text, char *reply)
{
    uint8_t bytes[MAX_BYTES];
    uint64_t address, size, done = 0;

    if (!take_range(&text, &address, &size) || *text)
        return false;
    while (done < size && done < MAX_BYTES &&
           npu_gdb_target_read(target, address + done, &bytes[done]))
        done++;
    print_bytes(reply, bytes, done);
    return done;
}

static bool write_memory(struct npu_gdb_target *target, const char *text)
{
    uint8_t bytes[MAX_BYTES];
    uint64_t address, size;

    if (!take_range(&text, &address, &size) || size > MAX_BYTES || !take_word(&text, ":") ||
        !parse_bytes(text, bytes, size))
        return false;
    for (size_t i = 0; i < size; i++)
        if (!npu_gdb_target_write(target, address + i, bytes[i]))
            return false;
    return true;
}

static bool set_point(struct npu_gdb_target *target, const char *text, bool present)
{
    struct npu_gdb_watchpoint point;
    uint64_t type;

    if (!take_number(&text, &type) || type > NPU_GDB_WATCH_ACCESS || !take_word(&text, ",") ||
        !take_range(&text, &point.address, &point.size) || *text)
        return false;
    point.type = type;
    return npu_gdb_target_set_point(target, point, present);
}

/* Without an osabi gdb would assume Linux, and step by setting breakpoints. */
static bool read_description(const char *text, char *reply)
{
    char xml[NPU_GDB_PACKET_SIZE / 2];
    uint64_t offset, size;
    size_t length = snprintf(xml, sizeof(xml),
                             "<target><architecture>riscv:rv64</architecture><osabi>none</osabi>"
                             "<feature name='org.gnu.gdb.riscv.cpu'>");

    for (int i = 0; i < PC; i++)
        length += snprintf(&xml[length], sizeof(xml) - length, "<reg name='x%d' bitsize='64'/>", i);
    length += snprintf(&xml[length], sizeof(xml) - length,
                       "<reg name='pc' bitsize='64'/></feature></target>");

    if (!take_word(&text, "target.xml:") || !take_range(&text, &offset, &size) || offset > length)
        return false;
    if (size < length - offset)
        REPLY(reply, "m%.*s", (int)size, &xml[offset]);
    else
        REPLY(reply, "l%s", &xml[offset]);
    return true;
}

static bool query(const char *text, char *reply)
{
    if (take_word(&text, "Xfer:features:read:"))
        return read_description(text, reply);
    if (take_word(&text, "Supported"))
        REPLY(reply, "PacketSize=%x;qXfer:features:read+", NPU_GDB_PACKET_SIZE);
    else /* For an attached target, gdb's quit is a detach and no kill. */
        REPLY(reply, "%s", take_word(&text, "Attached") ? "1" : "");
    return true;
}

/* c and s, or C and S with a signal. gdb does not use the forms that have an address. */
static bool resume(struct npu_gdb_target *target, char command, const char *text)
{
    uint64_t signal = 0;

    if (((command == 'C' || command == 'S') && !take_number(&text, &signal)) || *text)
        return false;
    npu_gdb_target_resume(
        target, command == 's' || command == 'S' ? NPU_GDB_STEPPING : NPU_GDB_RUNNING, signal);
    return true;
}

void npu_gdb_describe_stop(const struct npu_gdb_target *target, char *out_reply)
{
    static const char *const names[] = {
        [NPU_GDB_WATCH_WRITE] = "watch",
        [NPU_GDB_WATCH_READ] = "rwatch",
        [NPU_GDB_WATCH_ACCESS] = "awatch",
    };

    if (target->hit.size)
        REPLY(out_reply, "T%02x%s:%" PRIx64 ";", target->signal, names[target->hit.type],
              target->hit.address);
    else
        REPLY(out_reply, "S%02x", target->signal);
}

static bool dispatch(struct npu_gdb_target *target, char command, const char *text, char *reply)
{
    switch (command) {
    case '?':
        npu_gdb_describe_stop(target, reply);
        return true;
    case 'q':
        return query(text, reply);
    case 'g':
        return read_registers(target->model->cpu, reply);
    case 'G':
        return write_registers(target->model->cpu, text);
    case 'P':
        return write_register(target->model->cpu, text);
    case 'm':
        return read_memory(target, text, reply);
    case 'M':
        return write_memory(target, text);
    case 'Z':
    case 'z':
        return set_point(target, text, command == 'Z');
    case 'c':
    case 'C':
    case 's':
    case 'S':
        return resume(target, command, text);
    case 'D':
    case 'k': /* Only the host can end the firmware. */
        npu_gdb_target_detach(target);
        return true;
    default:
        *reply = '\0';
        return true;
    }
}

bool npu_gdb_execute(struct npu_gdb_target *target, const char *packet, char *out_reply)
{
    REPLY(out_reply, "OK");
    if (!dispatch(target, packet[0], &packet[1], out_reply))
        REPLY(out_reply, "E01");
    return target->mode == NPU_GDB_STOPPED || packet[0] == 'D';
}
