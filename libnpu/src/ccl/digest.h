/* SPDX-License-Identifier: MIT */
/* SHA-256 and HMAC-SHA-256, from libsodium. */
#ifndef NPU_CCL_DIGEST_H
#define NPU_CCL_DIGEST_H

#include <npu/base.h>

/* A hash, a MAC, a key or a nonce. Any one of the words serves as a short hash. */
struct ccl_digest {
    uint64_t words[4];
};

struct ccl_digest ccl_sha256(const void *data, size_t size);
/* Each use has a purpose of its own, so that a MAC made for one is worthless for another. */
struct ccl_digest ccl_hmac(const struct ccl_digest *key, const char *purpose, const void *data,
                           size_t size);
/* In constant time. */
bool ccl_digest_equal(const struct ccl_digest *a, const struct ccl_digest *b);

#endif
