#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Fill in the size and checksum of a firmware file: mkimage.py HEADER PAYLOAD OUTPUT."""

import struct
import sys
import zlib
from pathlib import Path

# Offsets in struct npu_image_header.
CRC32 = 4
FORMAT = 8
PAYLOAD_SIZE = 12


def seal(header: bytes, payload: bytes) -> bytes:
    image = bytearray(header + payload)
    struct.pack_into("<I", image, PAYLOAD_SIZE, len(payload))
    struct.pack_into("<I", image, CRC32, zlib.crc32(image[FORMAT:]))
    return bytes(image)


if __name__ == "__main__":
    header_file, payload_file, output_file = map(Path, sys.argv[1:])
    output_file.write_bytes(seal(header_file.read_bytes(), payload_file.read_bytes()))
