# SPDX-License-Identifier: MIT
"""transformers, peft and trl, on the device that they pick."""

import datasets
import peft
import qwen
import transformers
import trl
from cases import run_cases

ON_NPU = transformers.is_torch_npu_available()
DEVICE = "npu" if ON_NPU else "cpu"
TRAINING = {
    "max_steps": 4,
    "per_device_train_batch_size": 2,
    "gradient_accumulation_steps": 2,
    "learning_rate": 0.01,
    "adam_epsilon": 1e-4,
    "logging_steps": 1,
    "save_steps": 2,
    "bf16": False,
    "report_to": "none",
    "disable_tqdm": True,
}


def train(trainer, checkpoint=None):
    trainer.train(resume_from_checkpoint=checkpoint)
    logs = [entry for entry in trainer.state.log_history if "loss" in entry]
    return {
        "path": type(trainer.optimizer.optimizer).__name__,
        "losses": [entry["loss"] for entry in logs],
        "norms": [entry["grad_norm"] for entry in logs],
        "weights": {k: v.detach() for k, v in trainer.model.named_parameters() if v.requires_grad},
    }


def fine_tune(folder, model, adapter=None, checkpoint=None, **options):
    rows = [{"prompt": query, "completion": response} for query, response in qwen.SUMS]
    trainer = trl.SFTTrainer(
        model,
        trl.SFTConfig(folder, **TRAINING | options),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=qwen.tokenizer(),
        peft_config=adapter,
    )
    return train(trainer, checkpoint)


def lora(dropout=0.0):
    return peft.LoraConfig(r=4, lora_dropout=dropout, target_modules="all-linear")


def ascend_options():
    """Ascend's optimizer, and offloading, which asks torch_npu who else holds a storage."""
    options = {"optim": "adamw_torch_npu_fused", "activation_offloading": True}
    return fine_tune(
        "ascend", qwen.model(), lora(), gradient_checkpointing=False, **options if ON_NPU else {}
    )


def resume(dropout):
    folder = f"resume-{dropout}"
    whole = fine_tune(folder, qwen.model(), lora(dropout))
    resumed = fine_tune(folder, qwen.model(), lora(dropout), f"{folder}/checkpoint-2")
    del whole["path"]
    return resumed | {"without_a_break": whole}


def dpo():
    rows = [{"prompt": query, "chosen": answer, "rejected": " No."} for query, answer in qwen.SUMS]
    trainer = trl.DPOTrainer(
        qwen.model(),
        args=trl.DPOConfig("dpo", **TRAINING),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=qwen.tokenizer(),
        peft_config=lora(),
    )
    return train(trainer)


def prompts(**options):
    texts = [query for query, _ in qwen.SUMS[::5]]
    return qwen.tokenizer()(texts, padding=True, return_tensors="pt", **options).to(DEVICE)


def generation():
    model = qwen.model().to(DEVICE).eval()
    pipeline = transformers.pipeline("text-generation", qwen.model(), tokenizer=qwen.tokenizer())

    def generate(**options):
        return model.generate(**prompts(padding_side="left"), max_new_tokens=12, **options).tolist()

    return {
        "greedy": generate(),
        "beams": generate(num_beams=3, repetition_penalty=1.2, no_repeat_ngram_size=2),
        "static_cache": generate(cache_implementation="static"),
        # Only the likeliest token is left to draw, so the generators need not agree.
        "sampled": generate(do_sample=True, temperature=0.7, top_k=5, top_p=1e-6),
        "pipeline": pipeline("What", max_new_tokens=8, do_sample=False, return_tensors=True)[0],
    }


def attention(implementation):
    """The CPU has no such kernel with a backward pass, and spells the attention out."""
    model = qwen.model(attn_implementation=implementation if ON_NPU else "eager").to(DEVICE)
    batch = prompts()
    kept = batch["attention_mask"].bool()
    output = model(**batch, labels=batch["input_ids"].masked_fill(~kept, -100))
    output.loss.backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    return {
        "path": model.config._attn_implementation,
        "logits": output.logits[kept].detach(),
        "gradients": gradients,
    }


run_cases(
    lora=ascend_options,
    resume=lambda: resume(0.0),
    resume_with_dropout=lambda: resume(0.2),
    bf16=lambda: fine_tune("bf16", qwen.model(), lora(), bf16=ON_NPU),
    fp16=lambda: fine_tune("fp16", qwen.model(), lora(), fp16=ON_NPU),
    dpo=dpo,
    generation=generation,
    experts=lambda: fine_tune("experts", qwen.model(experts=True), router_aux_loss_coef=0.01),
    flash_attention=lambda: attention("flash_attention_2"),
    flex_attention=lambda: attention("flex_attention"),
)
