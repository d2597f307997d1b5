# SPDX-License-Identifier: MIT
"""The checker finds the races that DeepSpeed has published, and is silent once they are fixed."""

import math

import pytest
from harness import PROGRAMS, Project

PROGRAM = PROGRAMS / "zero_races.py"

# By the pull request that fixed it: the case, the kind, and DeepSpeed's functions on the stacks of
# the later and the earlier access.
FILLS_BUCKET = "reduce_independent_p_g_buckets_and_remove_grads"
RACES = {
    5606: ("buckets", "race", FILLS_BUCKET, "average_tensor"),
    7805: ("buckets", "race", FILLS_BUCKET, "average_tensor"),
    7898: ("side_stream", "race", "__add_grad_to_ipg_bucket", "MmBackward0"),
    7965: ("oversized", "reuse", "MmBackward0", "allreduce_and_copy_with_multiple_ranks"),
    8080: ("two_producers", "race", "average_tensor", FILLS_BUCKET),
}
CASES = sorted({case for case, *_ in RACES.values()})


def run(pins, scratch, *cases, **variables):
    project = Project(pins, scratch.mktemp(pins))
    return project.on_npu("python", PROGRAM, *cases, options=["--check"], **variables)


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return run("deepspeed-racy", tmp_path_factory, *CASES)


@pytest.fixture(scope="module")
def current(tmp_path_factory):
    return run("deepspeed", tmp_path_factory, NPU_STRESS="1")


def is_found(findings, number):
    _, kind, *functions = RACES[number]
    return any(
        finding["kind"] == kind
        and all(
            any(frame["function"].endswith(function) for frame in part["stack"])
            for part, function in zip(finding["parts"][:2], functions, strict=True)
        )
        for finding in findings
    )


@pytest.mark.parametrize("number", [7805, 7898, 7965, 8080])
def test_it_is_found_in_a_release_that_had_it(old, number):
    assert is_found(old.case(RACES[number][0]).result, number)


@pytest.mark.parametrize("number", [5606, 8080])
def test_it_is_found_with_its_fix_undone(current, number):
    assert is_found(current.case(f"{RACES[number][0]}_undone").result, number)


@pytest.mark.parametrize("case", CASES)
def test_the_current_release_has_no_finding(current, case):
    assert current.case(case).result == []


def test_the_padding_that_the_suppressions_name_is_really_reduced(current):
    *_, number, padding = current.case("padding").result
    assert number == 1
    assert math.isnan(padding)
