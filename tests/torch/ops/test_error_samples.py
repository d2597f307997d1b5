# SPDX-License-Identifier: MIT
"""What op_db says that the CPU refuses, the device refuses too: at once, or by a fault."""

import pytest
import torch
from sweep.placement import Placement
from torch.testing._internal.common_methods_invocations import op_db

WITH_ERRORS = {info.full_name: info for info in op_db if info.error_inputs_func}

# The errors that the device has no cause to raise, by their patterns in op_db.
HARMLESS = {
    # out may overlap the input, as the result is complete before it is written there.
    "index_select": "unsupported operation",
    "kthvalue": "unsupported operation",
    "masked_select": "unsupported operation",
    # Checking a value that is on the device would wait for it.
    "masked_fill": "value cannot be converted to type .* without overflow",
}


def refuses(info, sample, device):
    place = Placement(device)
    try:
        info(*place([sample.input, *sample.args]), **place(sample.kwargs))
        torch.npu.synchronize()
    except Exception as error:
        assert "INTERNAL ASSERT" not in str(error) or device == "cpu"
        try:
            torch.npu.synchronize()
        except RuntimeError:
            torch.npu.reset_device()
        return True
    return False


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WITH_ERRORS)
def test_bad_arguments_are_refused(name, allow_fallback):
    info = WITH_ERRORS[name]
    accepted = {
        error.error_regex
        for error in info.error_inputs("cpu")
        if refuses(info, error.sample_input, "cpu") and not refuses(info, error.sample_input, "npu")
    }
    assert accepted <= {HARMLESS.get(name)}
