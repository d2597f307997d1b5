/* SPDX-License-Identifier: MIT */
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "sample.h"

static char folder[] = "/tmp/npu-tuning-XXXXXX";

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* Lasts until the next call. */
static const char *in_folder(const char *name)
{
    static char path[128];

    snprintf(path, sizeof(path), "%s/%s", folder, name);
    return path;
}

static void make_folder(void)
{
    ck_assert_ptr_nonnull(mkdtemp(folder));
    atexit(remove_folder);
    setenv("NPU_TUNING_DIR", in_folder("store"), 1);
}

static const char *write_file(const char *name, const char *text)
{
    FILE *file = fopen(in_folder(name), "w");

    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
    return in_folder(name);
}

/* Four distinct problems, each of them twice. Returns the product. */
static struct sample *run_problems(void)
{
    sample_case(1);
    const npu_tensor *image = &sample_input(NPU_F32, 3, (int64_t[]){2, 9, 9}, -1, 1)->tensor;
    const npu_tensor *weight = &sample_input(NPU_F32, 3, (int64_t[]){9, 9, 3}, -1, 1)->tensor;
    struct sample *output = sample_output(NPU_F32, 3, image->shape),
                  *grad = sample_output(NPU_F32, 3, weight->shape);
    npu_conv_options options = NPU_CONV_OPTIONS_INIT;

    options.padding[0] = 1;
    for (int i = 0; i < 2; i++) {
        OK(npu_conv(sample_stream(), &output->tensor, image, weight, NULL, &options));
        OK(npu_conv_backward(sample_stream(), &output->tensor, &grad->tensor, NULL, image, image,
                             weight, &options));
        OK(npu_matmul(sample_stream(), &output->tensor, image, image, NULL));
    }
    return output;
}

static void expect_plans(uint64_t plans, uint64_t tuned)
{
    uint64_t counts[2];

    npu_tuning_count_plans(&counts[0], &counts[1]);
    ck_assert_uint_eq(counts[0], plans);
    ck_assert_uint_eq(counts[1], tuned);
}

TEST(problems_are_recorded_tuned_and_planned)
{
    npu_tuning_result result = NPU_TUNING_RESULT_INIT;
    double before[2 * 9 * 9];
    glob_t files;

    make_folder();
    OK(npu_tuning_record(in_folder("new/problems")));
    struct sample *product = run_problems();

    sample_download(product);
    memcpy(before, product->values, sizeof(before));
    expect_plans(0, 0);
    ck_assert_int_eq(glob(in_folder("new/problems/*"), 0, NULL, &files), 0);
    ck_assert_uint_eq(files.gl_pathc, 4);
    FAILS(NPU_ERROR_INVALID_STATE, "recording",
          npu_tuning_tune(sample_stream(), files.gl_pathv[0], &result));

    OK(npu_tuning_record(NULL));
    for (size_t i = 1; i < files.gl_pathc; i++) {
        OK(npu_tuning_tune(sample_stream(), files.gl_pathv[i], &result));
        ck_assert(result.best_ns > 0 && result.best_ns <= result.default_ns);
    }
    globfree(&files);

    npu_tuning_use_plans(true);
    product = run_problems();
    expect_plans(4, 3);
    memcpy(product->values, before, sizeof(before));
    SAMPLE_CHECK(product, 0);
    npu_tuning_use_plans(false);
    expect_plans(0, 0);
}

#define MATRIX(shape) "{\"dtype\": \"F32\", \"shape\": " shape ", \"strides\": [2, 1]}"
#define PROBLEM(kind, last)                                                                        \
    "{\"version\": 1,\r\n\"operator\": \"" kind                                                    \
    "\", \"tensors\": [" MATRIX("[2, 2]") ", " MATRIX("[2, 2]") ", " last "]}\r\n"

TEST(bad_files_are_named)
{
    static const char *const cases[][2] = {
        {"", "problem.json: line 1"},
        {"[]", "object"},
        {"\xff\xfe{", "UTF-8"},
        {"{\"caf\xe9\": 1}", "UTF-8"},
        {"{\"version\": 2}", "version is 2"},
        {"{\"version\": 1}", "operator"},
        {PROBLEM("fft", MATRIX("[2, 2]")), "'fft' is unknown"},
        {PROBLEM("conv", MATRIX("[2, 2]")), "in conv"},
        {PROBLEM("matmul", MATRIX("[2]")), "strides must be a list of 1 numbers"},
        {PROBLEM("matmul", MATRIX("[2, \"N/A\"]")), "shape[1] must be a whole number, not \"N/A\""},
        {PROBLEM("matmul", MATRIX("[2.5, 2]")), "shape[0] must be a whole number, not 2.5"},
        {PROBLEM("matmul", MATRIX("[2, -2]")), "negative"},
        {PROBLEM("matmul", MATRIX("[3, 2]")), "b has 3 rows"},
    };
    npu_tuning_result result = NPU_TUNING_RESULT_INIT;
    npu_stream *stream = new_stream(0);

    make_folder();
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        INVALID(cases[i][1],
                npu_tuning_tune(stream, write_file("problem.json", cases[i][0]), &result));
    OK(npu_tuning_tune(
        stream,
        write_file("problem.json", "\xef\xbb\xbf" PROBLEM(" MatMul ", MATRIX("[2.0, \"2\"]"))),
        &result));
    FAILS(NPU_ERROR_SYSTEM, "absent.json",
          npu_tuning_tune(stream, in_folder("absent.json"), &result));
    FAILS(NPU_ERROR_SYSTEM, "problem.json", npu_tuning_record(in_folder("problem.json")));
    INVALID("file is NULL", npu_tuning_tune(stream, NULL, &result));
    INVALID("empty", npu_tuning_record(""));
}
