/* SPDX-License-Identifier: MIT */
/* The types of hccl.h. Their names are those that programs use; their values are this library's. */
#ifndef HCCL_HCCL_TYPES_H
#define HCCL_HCCL_TYPES_H

#include <stdint.h>

typedef enum HcclResult {
    HCCL_SUCCESS,
    HCCL_E_PARA,        /* a bad argument, or ranks whose arguments disagree */
    HCCL_E_PTR,         /* an argument is NULL */
    HCCL_E_MEMORY,      /* of the host or the device */
    HCCL_E_INTERNAL,    /* none of the others fits */
    HCCL_E_NOT_SUPPORT, /* in fenced mode, or without libfabric between hosts */
    HCCL_E_UNAVAIL,     /* there is no such device, or the thread has no current one */
    HCCL_E_SYSCALL,
    HCCL_E_TIMEOUT, /* a rank is late */
    HCCL_E_RUNTIME, /* this rank's device has failed */
    HCCL_E_REMOTE,  /* another rank has failed */
    HCCL_E_RESERVED,
} HcclResult;

typedef enum HcclDataType {
    HCCL_DATA_TYPE_INT8,
    HCCL_DATA_TYPE_UINT8,
    HCCL_DATA_TYPE_INT16,
    HCCL_DATA_TYPE_UINT16,
    HCCL_DATA_TYPE_INT32,
    HCCL_DATA_TYPE_UINT32,
    HCCL_DATA_TYPE_INT64,
    HCCL_DATA_TYPE_UINT64,
    HCCL_DATA_TYPE_FP8E4M3,
    HCCL_DATA_TYPE_FP8E5M2,
    HCCL_DATA_TYPE_FP16,
    HCCL_DATA_TYPE_BFP16,
    HCCL_DATA_TYPE_FP32,
    HCCL_DATA_TYPE_FP64,
    HCCL_DATA_TYPE_RESERVED,
} HcclDataType;

typedef enum HcclReduceOp {
    HCCL_REDUCE_SUM,
    HCCL_REDUCE_PROD,
    HCCL_REDUCE_MIN,
    HCCL_REDUCE_MAX,
    HCCL_REDUCE_RESERVED,
} HcclReduceOp;

typedef void *HcclComm;

#define HCCL_ROOT_INFO_BYTES 256

/* Where the ranks meet, and the secret that admits them. Plain bytes: pass it round in any way. */
typedef struct HcclRootInfo {
    char internal[HCCL_ROOT_INFO_BYTES];
} HcclRootInfo;

#define COMM_NAME_MAX_LENGTH 128

/* Start from HcclCommConfigInit(). */
typedef struct HcclCommConfig {
    uint32_t structSize;
    uint32_t hcclBufferSize;    /* a hint, in MiB; staging has one size, which suits every call */
    uint32_t hcclDeterministic; /* 1 or 2 asks for the same bits in every run, which always holds */
    char hcclCommName[COMM_NAME_MAX_LENGTH]; /* for messages and HcclGetCommName(); may be empty */
} HcclCommConfig;

/* A field can be set if its number here is below HcclGetCommConfigCapability(). */
typedef enum HcclCommConfigCapability {
    HCCL_COMM_CONFIG_BUFFER_SIZE,
    HCCL_COMM_CONFIG_DETERMINISTIC,
    HCCL_COMM_CONFIG_COMM_NAME,
    HCCL_COMM_CONFIG_RESERVED,
} HcclCommConfigCapability;

typedef enum HcclSendRecvType {
    HCCL_SEND,
    HCCL_RECV,
    HCCL_SEND_RECV_RESERVED,
} HcclSendRecvType;

typedef struct HcclSendRecvItem {
    HcclSendRecvType sendRecvType;
    void *buf;
    uint64_t count;
    HcclDataType dataType;
    uint32_t remoteRank;
} HcclSendRecvItem;

#endif
