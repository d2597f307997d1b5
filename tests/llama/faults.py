# SPDX-License-Identifier: MIT
"""The cases of test-backend-ops in which the fault is llama.cpp's.

Documentation/guide/llama-cpp.md explains each. They are left out of the run of all cases, which an
error would end. Each then runs in a process of its own, and must do what is written here.
"""

from typing import NamedTuple

WRONG = r"ERR = |NaN at index"
PASSES = r"(\d)/\1 tests passed"


class Fault(NamedTuple):
    operator: str
    parameters: str  # a regular expression, which matches the cases of no other operator
    count: int
    outcome: str  # a regular expression for the output


FAULTS = [
    Fault(
        "CONCAT",
        r"^type=q[^,]*,ne_a=.*,ne_b_d=",
        82,
        f"{WRONG}|ACL_INT4|tensors is NULL|its elements overlap",
    ),
    Fault(
        "SET_ROWS",
        r"^type_src=f16,type_dst=f32,type_idx=(?!.*\[256,.*,r=1,v=1)",
        18,
        f"{WRONG}|source is at .* not aligned",
    ),
    Fault("ADD", r"^type=f8_e4m3,.*,nr=.*,type_b=", 3, "selfRef is NULL"),
    Fault("MUL_MAT_ID", r",n_mats=.*,skip=1", 126, "index -1 is out of range"),
    Fault("GET_ROWS", r"^type=q8_0,n=.*,vs0=1", 4, WRONG),
    Fault("TIMESTEP_EMBEDDING", r",dim=\d*[13579],max_period=", 2, "Cat.*: out has the shape"),
    Fault("GROUP_NORM", r"65537\],num_groups=1,", 1, "rstdOut is at .* not aligned"),
    Fault("FLASH_ATTN_EXT", r"mask_ne23=\[2,2\]", 1, "pseShift .* does not cover the scores"),
    # Rounding: the error lies round the limit of 1e-7, and depends on the random input.
    Fault("SWIGLU_CLAMP", r"^type=bf16,ne_a=[^=]*=\d,limit=", 4, rf"{PASSES}|ERR = 0\.00000"),
    # These overrun a buffer that an earlier case has left.
    Fault("ROPE", r"^type=f32,ne_a=\[(256|512),8,512,1\],n_dims=", 3, PASSES),
]
