// SPDX-License-Identifier: MIT
/*
 * Trains a 784-256-10 classifier on Fashion-MNIST. The CPU reads the files and queues operators;
 * all arithmetic on the data, and the shuffling too, happens on the NPU.
 */
#include <err.h>
#include <getopt.h>
#include <npu/npu.h>
#include <npu/ops.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "idx.h"

#define PIXELS  784
#define HIDDEN  256
#define CLASSES 10
#define BATCH   200

#define LEARNING_RATE 0.1 /* falls to 0 over the run */
#define MOMENTUM      0.9
#define IGNORE_NONE   (-1)

#define CHECK(call)                                                                                \
    do {                                                                                           \
        if ((call) != NPU_OK)                                                                      \
            errx(EXIT_FAILURE, "%s", npu_last_error());                                            \
    } while (0)

static npu_stream *stream;
static npu_generator generator = {.seed = 1};

/* Tensors */

static void free_memory(int exit_status, void *memory)
{
    (void)exit_status;
    npu_memory_free(memory);
}

/* Zeros, with no columns for a vector. They last until the program ends. */
static npu_tensor zeros(npu_dtype dtype, int64_t rows, int64_t columns)
{
    npu_tensor tensor = npu_tensor_dense(NULL, dtype, columns ? 2 : 1, (int64_t[]){rows, columns});

    CHECK(
        npu_memory_alloc(0, rows * (columns ? columns : 1) * npu_dtype_size(dtype), &tensor.data));
    on_exit(free_memory, tensor.data);
    return tensor;
}

static npu_tensor zero(npu_dtype dtype)
{
    return npu_tensor_dense(zeros(dtype, 1, 0).data, dtype, 0, NULL);
}

/* A view of up to BATCH rows. */
static npu_tensor batch_at(npu_tensor tensor, int64_t first)
{
    tensor.data = (char *)tensor.data + first * tensor.strides[0] * npu_dtype_size(tensor.dtype);
    tensor.shape[0] = tensor.shape[0] - first < BATCH ? tensor.shape[0] - first : BATCH;
    return tensor;
}

static void multiply(const npu_tensor *output, const npu_tensor *input, double factor)
{
    npu_scalar scalar = npu_scalar_float(factor);
    npu_tensor immediate = npu_tensor_immediate(&scalar);

    CHECK(npu_binary(stream, NPU_OP_MUL, output, input, &immediate));
}

/* The data */

struct dataset {
    npu_tensor images; /* u8 [count, PIXELS] */
    npu_tensor labels; /* i32 [count] */
    int64_t count;
};

static struct dataset dataset_load(const char *folder, const char *images, const char *labels)
{
    struct dataset set;
    int64_t label_count;
    uint8_t *pixels = idx_read(folder, images, PIXELS, &set.count);
    uint8_t *classes = idx_read(folder, labels, 1, &label_count);

    if (label_count != set.count)
        errx(EXIT_FAILURE, "%s: %jd labels for %jd images", labels, label_count, set.count);
    for (int64_t i = 0; i < set.count; i++)
        if (classes[i] >= CLASSES)
            errx(EXIT_FAILURE, "%s: label %jd is %d, not a class", labels, i, classes[i]);

    npu_tensor bytes = zeros(NPU_U8, set.count, 0);

    set.images = zeros(NPU_U8, set.count, PIXELS);
    set.labels = zeros(NPU_I32, set.count, 0);
    CHECK(npu_copy_async(stream, set.images.data, pixels, set.count * PIXELS));
    CHECK(npu_copy_async(stream, bytes.data, classes, set.count));
    CHECK(npu_copy_tensor(stream, &set.labels, &bytes));
    free(pixels);
    free(classes);
    return set;
}

/* Sorting random keys gives a random order. */
static void dataset_shuffle(const struct dataset *to, const struct dataset *from,
                            const npu_tensor *keys, const npu_tensor *order)
{
    CHECK(npu_random_uniform(stream, keys, &generator, 0, 1));
    CHECK(npu_sort(stream, NULL, order, keys, 0, false));
    CHECK(npu_embedding(stream, &to->images, &from->images, order));
    CHECK(npu_gather(stream, &to->labels, &from->labels, 0, order));
}

/* The network */

struct parameter {
    npu_tensor value, grad, velocity;
};

struct layer {
    struct parameter weight, bias;
    npu_tensor output, grad_output;
};

struct network {
    npu_tensor input;
    struct layer hidden, last;
    npu_tensor log_probs, grad_log_probs;
    npu_tensor loss, grad_loss, batch_size;
    npu_tensor loss_sum;
};

static struct parameter parameter_create(int64_t rows, int64_t columns)
{
    return (struct parameter){zeros(NPU_F32, rows, columns), zeros(NPU_F32, rows, columns),
                              zeros(NPU_F32, rows, columns)};
}

static void parameter_update(const struct parameter *p, double rate)
{
    CHECK(npu_add_scaled(stream, &p->velocity, &p->grad, &p->velocity, npu_scalar_float(MOMENTUM)));
    CHECK(npu_add_scaled(stream, &p->value, &p->value, &p->velocity, npu_scalar_float(-rate)));
}

static struct layer layer_create(int64_t inputs, int64_t outputs, double stddev)
{
    struct layer layer = {
        .weight = parameter_create(inputs, outputs),
        .bias = parameter_create(outputs, 0),
        .output = zeros(NPU_F32, BATCH, outputs),
        .grad_output = zeros(NPU_F32, BATCH, outputs),
    };

    CHECK(npu_random_normal(stream, &layer.weight.value, &generator, 0, stddev));
    return layer;
}

static void layer_forward(const struct layer *layer, const npu_tensor *input, npu_activation last)
{
    npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;

    options.addend = &layer->bias.value;
    options.activation = last;
    CHECK(npu_matmul(stream, &layer->output, input, &layer->weight.value, &options));
}

/* grad_input may be NULL. */
static void layer_learn(const struct layer *layer, const npu_tensor *input,
                        const npu_tensor *grad_input, double rate)
{
    CHECK(npu_matmul_backward(stream, grad_input, &layer->weight.grad, &layer->bias.grad,
                              &layer->grad_output, input, &layer->weight.value));
    parameter_update(&layer->weight, rate);
    parameter_update(&layer->bias, rate);
}

static struct network network_create(void)
{
    /* The deviations are about sqrt(2 / inputs), which keeps the activations' scale. */
    struct network net = {
        .input = zeros(NPU_F32, BATCH, PIXELS),
        .hidden = layer_create(PIXELS, HIDDEN, 0.05),
        .last = layer_create(HIDDEN, CLASSES, 0.09),
        .log_probs = zeros(NPU_F32, BATCH, CLASSES),
        .grad_log_probs = zeros(NPU_F32, BATCH, CLASSES),
        .loss = zero(NPU_F32),
        .grad_loss = zero(NPU_F32),
        .batch_size = zero(NPU_F32),
        .loss_sum = zero(NPU_F32),
    };

    CHECK(npu_fill(stream, &net.grad_loss, npu_scalar_int(1)));
    return net;
}

static void network_forward(struct network *net, const npu_tensor *images)
{
    npu_tensor *batched[] = {
        &net->input,          &net->hidden.output,    &net->hidden.grad_output,
        &net->last.output,    &net->last.grad_output, &net->log_probs,
        &net->grad_log_probs,
    };

    /* The last batch may be short. */
    for (size_t i = 0; i < sizeof(batched) / sizeof(batched[0]); i++)
        batched[i]->shape[0] = images->shape[0];
    multiply(&net->input, images, 1.0 / 255);
    layer_forward(&net->hidden, &net->input, NPU_ACTIVATION_RELU);
    layer_forward(&net->last, &net->hidden.output, NPU_ACTIVATION_NONE);
}

static void network_learn(const struct network *net, const npu_tensor *labels, double rate)
{
    const struct layer *hidden = &net->hidden, *last = &net->last;

    CHECK(npu_log_softmax(stream, &net->log_probs, &last->output, 1));
    CHECK(npu_nll_loss(stream, &net->loss, &net->batch_size, &net->log_probs, labels, NULL,
                       NPU_LOSS_MEAN, IGNORE_NONE));
    CHECK(npu_binary(stream, NPU_OP_ADD, &net->loss_sum, &net->loss_sum, &net->loss));

    CHECK(npu_nll_loss_backward(stream, &net->grad_log_probs, &net->grad_loss, &net->batch_size,
                                labels, NULL, NPU_LOSS_MEAN, IGNORE_NONE));
    CHECK(npu_log_softmax_backward(stream, &last->grad_output, &net->grad_log_probs,
                                   &net->log_probs, 1));
    layer_learn(last, &hidden->output, &hidden->grad_output, rate);
    CHECK(npu_binary(stream, NPU_OP_RELU_BACKWARD, &hidden->grad_output, &hidden->grad_output,
                     &hidden->output));
    layer_learn(hidden, &net->input, NULL, rate);
}

/* Training and testing */

static float read_number(const npu_tensor *tensor)
{
    float value;

    CHECK(npu_copy(&value, tensor->data, sizeof(value)));
    return value;
}

static double seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static void train(struct network *net, const struct dataset *set, int epochs)
{
    const int64_t count = set->count, batches = (count + BATCH - 1) / BATCH;
    struct dataset shuffled = {zeros(NPU_U8, count, PIXELS), zeros(NPU_I32, count, 0), count};
    npu_tensor keys = zeros(NPU_F32, count, 0), order = zeros(NPU_I64, count, 0);

    for (int epoch = 0; epoch < epochs; epoch++) {
        double start = seconds(), rate = LEARNING_RATE * (epochs - epoch) / epochs;

        dataset_shuffle(&shuffled, set, &keys, &order);
        CHECK(npu_fill(stream, &net->loss_sum, npu_scalar_int(0)));
        for (int64_t first = 0; first < count; first += BATCH) {
            npu_tensor images = batch_at(shuffled.images, first);
            npu_tensor labels = batch_at(shuffled.labels, first);

            network_forward(net, &images);
            network_learn(net, &labels, rate);
        }
        multiply(&net->loss, &net->loss_sum, 1.0 / batches);
        /* The epoch's only wait for the device. */
        float loss = read_number(&net->loss);

        printf("epoch %2d/%d: loss %.4f, %.0f images/s\n", epoch + 1, epochs, loss,
               count / (seconds() - start));
    }
}

static float percent_correct(struct network *net, const struct dataset *set)
{
    npu_tensor guesses = zeros(NPU_I64, set->count, 0), correct = zeros(NPU_F32, set->count, 0);
    npu_tensor share = zero(NPU_F32);

    for (int64_t first = 0; first < set->count; first += BATCH) {
        npu_tensor images = batch_at(set->images, first), guess = batch_at(guesses, first);

        network_forward(net, &images);
        CHECK(npu_reduce(stream, NPU_REDUCE_ARGMAX, &guess, &net->last.output, 1 << 1));
    }
    CHECK(npu_binary(stream, NPU_OP_EQ, &correct, &guesses, &set->labels));
    CHECK(npu_reduce(stream, NPU_REDUCE_MEAN, &share, &correct, 1 << 0));
    multiply(&share, &share, 100);
    return read_number(&share);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"epochs", required_argument, NULL, 'e'},
        {"data", required_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const char *folder = "/usr/share/datasets/fashion-mnist";
    npu_device_properties device = NPU_DEVICE_PROPERTIES_INIT;
    long epochs = 10;
    char *end;

    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'd') {
            folder = optarg;
        } else if (option == 'e') {
            epochs = strtol(optarg, &end, 10);
            if (*end || epochs < 1 || epochs > 1000)
                errx(2, "--epochs: '%s' is not a number from 1 to 1000", optarg);
        } else {
            fprintf(option == 'h' ? stdout : stderr, "usage: %s [--epochs N] [--data FOLDER]\n",
                    argv[0]);
            return option == 'h' ? EXIT_SUCCESS : 2;
        }
    }
    if (optind < argc)
        errx(2, "unexpected argument '%s'", argv[optind]);

    setlinebuf(stdout);
    CHECK(npu_device_get_properties(0, &device));
    CHECK(npu_stream_get_default(0, &stream));
    printf("device: %s, %s back end, %u compute units\n", device.name, device.backend,
           device.compute_units);

    struct dataset training =
        dataset_load(folder, "train-images-idx3-ubyte", "train-labels-idx1-ubyte");
    struct dataset test = dataset_load(folder, "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte");
    struct network net = network_create();

    printf("data: %jd images to train on, %jd to test\n", training.count, test.count);
    train(&net, &training, (int)epochs);
    printf("test accuracy: %.1f%%\n", percent_correct(&net, &test));
    return EXIT_SUCCESS;
}
