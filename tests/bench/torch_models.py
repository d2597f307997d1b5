# SPDX-License-Identifier: MIT
"""Times whole models on a device: torch_models.py NAME DEVICE eager|compiled.

With "cpu" it is a peer, and its compiler is Inductor.

The weights are random, which changes nothing about the work, so nothing is downloaded. A guest's
CPU is too slow for a reference, so the host first saves the weights, the inputs and the expected
result: torch_models.py NAME prepare.
"""

import sys
from pathlib import Path

import torch
import transformers
from torch_frame import median_seconds, serve

PREPARED = Path("build/bench")


class Gpt2Forward:
    """distilgpt2 on 128 tokens."""

    def __init__(self):
        self.inputs = torch.randint(50257, (1, 128))

    @staticmethod
    def build():
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).eval()

    def runner(self, model, device):
        tokens = self.inputs.to(device)

        @torch.inference_mode()
        def run():
            return model(tokens, use_cache=False).logits[0, -1]

        return run


class Gpt2Decode(Gpt2Forward):
    """distilgpt2 on 16 tokens, one at a time, after 112 that are in its cache."""

    def runner(self, model, device):
        tokens = self.inputs.to(device)
        # Passed by position, since the keyword differs between versions of transformers.
        cache = transformers.DynamicCache()
        with torch.inference_mode():
            model(tokens[:, :112], cache)

        @torch.inference_mode()
        def run():
            for token in tokens[:, 112:].split(1, dim=1):
                logits = model(token, cache).logits
            cache.crop(-16)
            return logits[0, -1]

        return run


class Gpt2Train:
    """An AdamW step of distilgpt2 on 2 by 128 tokens.

    There is no dropout, since the two devices would draw different numbers.
    """

    def __init__(self):
        self.inputs = torch.randint(50257, (2, 128))

    @staticmethod
    def build():
        config = transformers.GPT2Config(n_layer=6, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
        model = transformers.GPT2LMHeadModel(config).train()
        model.loss_type = "ForCausalLM"  # the default, but without a warning that breaks the graph
        return model

    def runner(self, model, device):
        tokens = self.inputs.to(device)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

        def run():
            optimizer.zero_grad()
            loss = model(tokens, labels=tokens, use_cache=False).loss
            loss.backward()
            optimizer.step()
            return loss.detach()

        return run


class LlamaTrain(Gpt2Train):
    """An AdamW step on 2 by 160 tokens, of SmolLM2-135M cut to 6 layers and 8,192 words."""

    def __init__(self):
        self.inputs = torch.randint(8192, (2, 160))

    @staticmethod
    def build():
        config = transformers.LlamaConfig(
            vocab_size=8192,
            hidden_size=576,
            intermediate_size=1536,
            num_hidden_layers=6,
            num_attention_heads=9,
            num_key_value_heads=3,
            tie_word_embeddings=True,
        )
        return transformers.LlamaForCausalLM(config).train()


class ResnetTrain:
    """A step of ResNet-18 on 16 images of 128 by 128."""

    def __init__(self):
        self.inputs = torch.randn(16, 3, 128, 128), torch.randint(1000, (16,))

    @staticmethod
    def build():
        config = transformers.ResNetConfig(
            layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
        )
        return transformers.ResNetForImageClassification(config).train()

    def runner(self, model, device):
        # The CPU's best layout.
        layout = torch.channels_last
        images, labels = self.inputs
        images, labels = images.to(device, memory_format=layout), labels.to(device)
        optimizer = torch.optim.SGD(model.to(memory_format=layout).parameters(), 1e-3, 0.9)

        def run():
            optimizer.zero_grad()
            loss = model(images, labels=labels).loss
            loss.backward()
            optimizer.step()
            return loss.detach()

        return run


WORKLOADS = {
    "torch_gpt2_forward": Gpt2Forward,
    "torch_gpt2_decode": Gpt2Decode,
    "torch_gpt2_train_compiled": Gpt2Train,
    "torch_llama_train": LlamaTrain,
    "torch_llama_train_compiled": LlamaTrain,
    "torch_resnet_train": ResnetTrain,
}
WARM_UP = 2


def prepare(workload, path):
    torch.manual_seed(0)
    problem, model = workload(), workload.build()
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    run = problem.runner(model, "cpu")
    expected = [run() for _ in range(WARM_UP)][-1].clone()
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save((weights, problem.inputs, expected), path)


def warmed_up(workload, path, device, mode):
    """A function that runs the workload, and has given the expected result."""
    weights, inputs, expected = torch.load(path, map_location="cpu", mmap=True)
    with torch.device(device):
        problem, model = workload(), workload.build()
    model.load_state_dict(weights)
    problem.inputs = inputs
    if mode == "compiled":
        model = torch.compile(model, fullgraph=True)
    run = problem.runner(model, device)
    result = [run() for _ in range(WARM_UP)][-1]
    torch.testing.assert_close(result.cpu(), expected, atol=2e-3, rtol=2e-3)
    return run


def main():
    name, device, *mode = sys.argv[1:]
    path = PREPARED / f"{name}.pt"
    if device == "prepare":
        prepare(WORKLOADS[name], path)
        return
    run = warmed_up(WORKLOADS[name], path, device, *mode)
    results = []

    def measure():
        """In milliseconds, up to having the result on the host."""
        seconds = median_seconds(lambda: results.append(run().to("cpu", copy=True)), device)
        assert results.pop().isfinite().all()
        return 1e3 * seconds

    serve(name, "ms", measure)


if __name__ == "__main__":
    main()
