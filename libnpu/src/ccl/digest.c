// SPDX-License-Identifier: MIT
#include "digest.h"

#include <pthread.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct ccl_digest) == crypto_auth_hmacsha256_BYTES, "a digest is 256 bits");

static pthread_once_t once = PTHREAD_ONCE_INIT;

static void start_library(void)
{
    /* It fails only if its own mutex does. */
    if (sodium_init() < 0)
        abort();
}

struct ccl_digest ccl_sha256(const void *data, size_t size)
{
    struct ccl_digest hash;

    pthread_once(&once, start_library);
    crypto_hash_sha256((uint8_t *)&hash, data, size);
    return hash;
}

struct ccl_digest ccl_hmac(const struct ccl_digest *key, const char *purpose, const void *data,
                           size_t size)
{
    crypto_auth_hmacsha256_state state;
    struct ccl_digest mac;

    pthread_once(&once, start_library);
    crypto_auth_hmacsha256_init(&state, (const uint8_t *)key, sizeof(*key));
    crypto_auth_hmacsha256_update(&state, (const uint8_t *)purpose, strlen(purpose) + 1);
    crypto_auth_hmacsha256_update(&state, data, size);
    crypto_auth_hmacsha256_final(&state, (uint8_t *)&mac);
    return mac;
}

bool ccl_digest_equal(const struct ccl_digest *a, const struct ccl_digest *b)
{
    return crypto_verify_32((const uint8_t *)a, (const uint8_t *)b) == 0;
}
