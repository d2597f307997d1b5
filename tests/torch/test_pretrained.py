# SPDX-License-Identifier: MIT
"""Models from Hugging Face give the CPU's answers, with no operator falling back."""

import sys

import pytest
import torch
from support import ROOT, assert_same, run

pytestmark = pytest.mark.full

PROMPT = "The device computes"


@pytest.fixture
def transformers():
    import transformers

    return transformers


def greedy_text(transformers, device):
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").to(device)
    inputs = tokenizer(PROMPT, return_tensors="pt").to(device)
    return tokenizer.decode(model.generate(**inputs, max_new_tokens=30, do_sample=False)[0])


def test_distilgpt2_generates_the_same_text(transformers):
    expected = greedy_text(transformers, "cpu")
    assert greedy_text(transformers, "npu") == expected
    example = ROOT / "libnpu/bindings/torch/examples/generate.py"
    assert expected.strip() in run([sys.executable, example, "--tokens", 30, PROMPT]).stdout


def test_distilgpt2_generates_the_same_text_in_a_guest(transformers):
    expected = greedy_text(transformers, "cpu")
    example = ROOT / "libnpu/bindings/torch/examples/generate.py"
    command = [sys.executable, example, "--tokens", 30, PROMPT]
    command = [ROOT / "build/bin/npu-vm", "--", *command]
    result = run(command, NPU_BACKEND="drm", NPU_FALLBACK="error")
    assert expected.strip() in result.stdout and "drm" in result.stdout + result.stderr


@torch.no_grad()
def test_bert(transformers):
    name = "google-bert/bert-base-uncased"
    sentences = ["An emulated device is still a device.", "Padding too."]
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        sentences, padding=True, return_tensors="pt"
    )
    model = transformers.AutoModel.from_pretrained(name)
    expected = model(**inputs).last_hidden_state
    assert_same(model.npu()(**inputs.to("npu")).last_hidden_state, expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_resnet50(transformers):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    images = torch.randn(2, 3, 224, 224)
    expected = model(images).logits
    assert_same(model.npu()(images.npu()).logits, expected, atol=1e-4, rtol=1e-4)
