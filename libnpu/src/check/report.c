// SPDX-License-Identifier: MIT
/* The process's findings: leaving out repeats, writing the rest, and the exit status. */
#include <fcntl.h>
#include <string.h>

#include "base/environment.h"
#include "check/state.h"

static struct seen {
    uint64_t key;
    uint64_t variant;
    bool is_suppressed;
} * seen;
static size_t seen_count, seen_capacity;

static npu_finding *findings;
static size_t finding_count, finding_capacity;

static bool stops_at_first;
static int json_fd = -1;
/* Under npu-run: a copy of the JSON, for npu_run/findings.py. The file is made for the first. */
static char *run_template;
static int run_fd = -1;

npu_status checker_reports_start(bool stop_at_first)
{
    const char *path = npu_env(NPU_ENV_CHECK_JSON), *folder = npu_env(NPU_ENV_RUN_DIR);

    stops_at_first = stop_at_first;
    if (folder)
        NPU_TRY_ALLOC(asprintf(&run_template, "%s/findings-XXXXXX", folder) >= 0);
    if (path && (json_fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) < 0)
        return npu_fail_errno("NPU_CHECK_JSON is \"%s\", which cannot be written", path);
    return NPU_OK;
}

void finding_add(struct finding *finding, struct part part)
{
    if (finding->count < FINDING_MAX_PARTS)
        finding->parts[finding->count++] = part;
}

void finding_add_access(struct finding *finding, const struct access *access, bool is_earlier)
{
    finding_add(finding,
                (struct part){access->flags & ACCESS_WRITES ? PART_WRITE : PART_READ, is_earlier,
                              access->box.low, box_size(&access->box), access->origin});
}

void finding_add_allocation(struct finding *finding, const struct allocation *allocation)
{
    if (!allocation)
        return;
    finding_add(finding, (struct part){PART_ALLOCATION, false, allocation->start, allocation->size,
                                       allocation->origin});
    if (allocation->freed_at)
        finding_add(finding,
                    (struct part){.role = PART_FREE, .origin.stack = allocation->freed_at});
}

/* The same places in the program give the same key, in whichever order they came. */
static uint64_t key_of(const struct finding *finding)
{
    uint64_t key = checker_mix(finding->detail, finding->kind);

    for (size_t i = 0; i < finding->count && (!i || finding->parts[i].role < PART_ALLOCATION);
         i++) {
        const struct origin *origin = &finding->parts[i].origin;

        key +=
            checker_mix(origin->stack->hash, origin->captured_at ? origin->captured_at->hash : 1);
    }
    return key;
}

static uint64_t mix_text(uint64_t hash, const char *text)
{
    for (; text && *text; text++)
        hash = checker_mix(hash, (uint8_t)*text);
    return checker_mix(hash, 0);
}

/* Tells apart the findings of one key by all that a suppression can match. */
static uint64_t variant_of(const struct finding *finding)
{
    uint64_t hash = 1;

    for (size_t i = 0; i < finding->count; i++) {
        const struct origin *origin = &finding->parts[i].origin;

        hash = mix_text(mix_text(hash, origin->name), origin->label);
        hash = checker_mix(hash, origin->stack ? origin->stack->hash : 0);
    }
    return hash;
}

/* In one call if it can, so that the reports of several processes do not mix. */
static bool write_all(int fd, const char *text)
{
    for (size_t left = strlen(text); left;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, text, left));

        if (written <= 0)
            return false;
        text += written;
        left -= (size_t)written;
    }
    return true;
}

static void publish(const struct finding *finding)
{
    const npu_finding new = {sizeof(new), checker_kind_names[finding->kind],
                             checker_format_text(finding), checker_format_json(finding)};

    CHECKER_GROW(findings, finding_capacity, finding_count);
    findings[finding_count++] = new;
    if (run_template && run_fd < 0)
        run_fd = mkostemp(run_template, O_APPEND | O_CLOEXEC);
    if (run_template && !write_all(run_fd, new.json))
        npu_log(NPU_LOG_ERROR, "npu-run will miss a finding: cannot write %s: %m", run_template);
    if (json_fd >= 0 && !write_all(json_fd, new.json))
        npu_log(NPU_LOG_ERROR, "NPU_CHECK_JSON's file lacks a finding: %m");
    write_all(STDERR_FILENO, new.text);
}

/* exit() would run the program's handlers, which may call libnpu while its locks are held. */
static void end_process(void)
{
    /* Another thread may hold the stream's lock while it waits for the checker's. */
    if (!ftrylockfile(stdout))
        fflush(stdout);
    _exit(NPU_CHECKER_EXIT_STATUS);
}

bool checker_report(const struct finding *finding)
{
    uint64_t key = key_of(finding), variant = variant_of(finding);
    bool is_repeat = false;

    for (size_t i = 0; i < seen_count; i++) {
        if (seen[i].key != key)
            continue;
        if (seen[i].variant == variant)
            return !seen[i].is_suppressed;
        is_repeat |= !seen[i].is_suppressed;
    }

    bool is_suppressed = checker_is_suppressed(finding);

    CHECKER_GROW(seen, seen_capacity, seen_count);
    seen[seen_count++] = (struct seen){key, variant, is_suppressed};
    if (is_suppressed || is_repeat)
        return !is_suppressed;
    publish(finding);
    if (stops_at_first)
        end_process();
    return true;
}

void checker_reports_finish(void)
{
    if (!finding_count)
        return;
    fflush(NULL);
    dprintf(STDERR_FILENO, "NPU checker: %zu finding%s in process %d\n", finding_count,
            finding_count == 1 ? "" : "s", getpid());
    end_process();
}

size_t npu_checker_count(void)
{
    if (!checker_on)
        return 0;
    CHECKER_ENTER();
    return finding_count;
}

bool checker_get_finding(size_t index, npu_finding *out_finding)
{
    CHECKER_ENTER();
    if (index < finding_count)
        *out_finding = findings[index];
    return index < finding_count;
}

void npu_checker_clear(void)
{
    if (!checker_on)
        return;
    CHECKER_ENTER();
    for (size_t i = 0; i < finding_count; i++) {
        free((char *)findings[i].text);
        free((char *)findings[i].json);
    }
    finding_count = seen_count = 0;
    if (run_fd >= 0 && ftruncate(run_fd, 0))
        npu_log(NPU_LOG_ERROR, "npu-run will count findings that were cleared: %m");
}
