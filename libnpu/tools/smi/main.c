// SPDX-License-Identifier: MIT
#include <err.h>
#include <getopt.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "smi.h"

static const char usage[] =
    "usage: npu-smi [--device N] [--json] [watch [--interval SECONDS] [--count N]]\n"
    "       npu-smi [--device N] inject KIND[,after=PACKETS][,arg=N][,pid=PID]\n"
    "       npu-smi dump [FILE]\n"
    "       npu-smi info [-l | -t board] [-i N] [-c 0]\n"
    "\n"
    "Shows the devices, their memory and utilisation, and the processes that use them.\n"
    "\n"
    "  watch   shows them again every second, or every SECONDS\n"
    "  inject  arms a fault on device 0 or N, for every process or for one. KIND is\n"
    "          engine-hang, memory-error, slow, firmware-crash, firmware-lockup,\n"
    "          lost-interrupt, device-gone or clear\n"
    "  dump    decodes a core dump: FILE, or those that the kernel holds\n"
    "  info    answers scripts for Ascend: a table, a list (-l), or one board's details\n";

struct options {
    int device;
    bool json;
    double interval;
    long count;
};

long parse_integer(const char *option, const char *text, long low, long high)
{
    char *end;
    long value = strtol(text, &end, 10);

    if (end == text || *end || value < low || value > high)
        errx(EXIT_USAGE, "%s: '%s' is not a number from %ld to %ld", option, text, low, high);
    return value;
}

static double parse_interval(const char *text)
{
    char *end;
    double seconds = strtod(text, &end);

    if (*end || !(seconds >= 0.01 && seconds <= 86400))
        errx(EXIT_USAGE, "--interval: '%s' is not from 0.01 to 86400 seconds", text);
    return seconds;
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'},
        {"json", no_argument, NULL, 'j'},
        {"interval", required_argument, NULL, 'n'},
        {"count", required_argument, NULL, 'c'},
        {"version", no_argument, NULL, 'V'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct options options = {.device = ALL_DEVICES};

    for (int option; (option = getopt_long(argc, argv, "d:n:c:h", known, NULL)) != -1;) {
        switch (option) {
        case 'd':
            options.device = (int)parse_integer("--device", optarg, 0, NPU_MAX_DEVICES - 1);
            break;
        case 'j':
            options.json = true;
            break;
        case 'n':
            options.interval = parse_interval(optarg);
            break;
        case 'c':
            options.count = parse_integer("--count", optarg, 1, INT_MAX);
            break;
        case 'V':
            printf("npu-smi %s\n", npu_version());
            exit(EXIT_SUCCESS);
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        default:
            fputs(usage, stderr);
            exit(EXIT_USAGE);
        }
    }
    return options;
}

void pause_for(double seconds)
{
    time_t whole = (time_t)seconds;

    nanosleep(&(struct timespec){whole, (long)((seconds - whole) * 1e9)}, NULL);
}

/* A count of 0 goes on for ever. Fails if a device could not be read the last time. */
static int show(const struct options *options, long count)
{
    static struct snapshot previous, current;
    int status = EXIT_SUCCESS;

    snapshot_take(&previous, options->device, NULL);
    for (long round = 0; round < count || !count; round++) {
        pause_for(round ? options->interval : SAMPLE_SECONDS);
        snapshot_take(&current, options->device, &previous);
        if (options->json) {
            report_json(&current);
        } else {
            if (count != 1)
                fputs(isatty(STDOUT_FILENO) ? "\033[H\033[J" : round ? "\n" : "", stdout);
            report_table(&current);
        }
        if (fflush(stdout))
            err(EXIT_FAILURE, "standard output");
        snapshot_release(&previous);
        previous = current;
    }
    for (int i = 0; i < previous.count; i++)
        if (previous.devices[i].error[0])
            status = EXIT_FAILURE;
    snapshot_release(&previous);
    return status;
}

static void inject(int device, const char *text)
{
    npu_injection injection = NPU_INJECTION_INIT;

    injection.pid = NPU_INJECT_EVERYONE;
    if (npu_inject_parse(text, &injection) != NPU_OK)
        errx(EXIT_USAGE, "%s", npu_last_error());
    if (npu_inject(device == ALL_DEVICES ? 0 : device, &injection) != NPU_OK)
        errx(EXIT_FAILURE, "%s", npu_last_error());
}

int main(int argc, char **argv)
{
    /* Its options are Ascend's, and clash with ours. */
    if (argc > 1 && strcasecmp(argv[1], "info") == 0)
        return info_main(argc - 1, argv + 1);

    struct options options = parse_options(argc, argv);
    const char *command = optind < argc ? argv[optind++] : "";
    bool watch = strcasecmp(command, "watch") == 0;
    int operands = argc - optind;

    /* JSON is UTF-8 in any locale. */
    setlocale(LC_CTYPE, "C.UTF-8");
    if (!watch && (options.interval || options.count))
        errx(EXIT_USAGE, "--interval and --count are for 'watch'");
    if (!options.interval)
        options.interval = 1;

    if ((watch || !command[0]) && operands == 0)
        return show(&options, watch ? options.count : 1);
    if (strcasecmp(command, "inject") == 0 && operands == 1 && !options.json) {
        inject(options.device, argv[optind]);
    } else if (strcasecmp(command, "dump") == 0 && operands <= 1 && !options.json) {
        dump_decode(argv[optind]);
    } else {
        warnx("unknown command '%s', or wrong arguments for it", command);
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    return EXIT_SUCCESS;
}
