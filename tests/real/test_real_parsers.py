"""Every line that we print for MaxText, Levanter and vLLM goes to that framework's own parser."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from frameworks.ask import ask

ROOT = Path(__file__).resolve().parents[2]
FILES = {
    "maxtext": "base_config: base.yml\n",
    "levanter": "data: {tokenizer: gpt2}\nmodel: {type: llama, max_seq_len: 2048}\n",
}
# The GPUs, the job as the framework takes it, and further options of ours.
JOBS = {
    "maxtext": [
        (8, "model_name=llama3.1-8b per_device_batch_size=4 max_target_length=8192", ""),
        (32, "model_name=llama3.1-70b per_device_batch_size=8", ""),
        (16, "model_name=mixtral-8x7b per_device_batch_size=8", "--mesh fsdp=2,expert=8"),
        (16, "per_device_batch_size=0.25 max_target_length=131072 ici_context_parallelism=4", ""),
        (16, "model_name=llama2-7b", "--mesh pipeline=2,fsdp=8"),
        (8, "model_name=qwen3-1.7b", "--mesh zero1=8 --mu-dtype bf16 --grad-dtype bf16"),
        (8, "model_name=qwen3-8b", "--optimizer sgd --offload optimizer,query_proj --no-scan"),
        (8, "model_name=qwen3-8b", "--lora 16 --param-dtype bf16"),
        (8, "model_name=llama3.1-70b", "--task serve --param-dtype s8 --kv-dtype s8"),
        # A plan must undo what the job had set.
        (
            16,
            "model_name=qwen3-1.7b per_device_batch_size=2 gradient_accumulation_steps=2 "
            "ici_tensor_parallelism=4 ici_fsdp_transpose_parallelism=2 dcn_fsdp_parallelism=2",
            "--mesh data=16 --grad-accum 1",
        ),
    ],
    "levanter": [
        (8, "--trainer.train_batch_size 256 --trainer.mp p=f32,c=bfloat16", "--seq 8192"),
        (32, "--model.num_layers 200 --trainer.mp p=f32,c=bfloat16", ""),
        (32, "--trainer.train_batch_size 64", "--mesh data=2,fsdp=8,tensor=2 --remat nested"),
        (8, "--model.scan_layers false --model.num_layers 4", "--optimizer lion --attention dense"),
        (8, "--train_seq_len 1024", "--lora 16 --attention block=512 --optimizer muon"),
        (16, "--trainer.mesh.param_mapping '{embed: [replica_dcn, data]}'", "--mesh data=2,fsdp=8"),
    ],
    "vllm": [
        (4, "llama3-70b", ""),
        (2, "llama3-70b", ""),
        (8, "llama3-8b", "--mesh pipeline=2,data=2,tensor=2 --kv-dtype fp8 --lora 12"),
    ],
}
# The settings in a framework's general advice, where a number stands for one left to the user.
SETTING = {"maxtext": r"[a-z_.]+(=\S+)?( |$)", "levanter": "--", "vllm": "--"}
VALUES = {"--gpu-memory-utilization": "0.9", "--dtype": "bfloat16", "--enforce-eager": ""}
VALUES["--limit-mm-per-prompt"] = """'{"image": 1}'"""


def report_of(hbmfit, *words):
    result = hbmfit(*words, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def plans_and_fixes(hbmfit, folder, framework):
    """Jobs for the parser. Those of plans have the plan too."""
    config = folder / f"{framework}.yaml"
    config.write_text(FILES.get(framework, ""))
    for devices, job, more in JOBS[framework]:
        own = [] if framework == "vllm" else shlex.split(job)
        model = [config, *own] if own else [job, "--framework", "vllm"]
        words = [*model, *more.split(), "--on", f"h100:{devices}"]
        base = {"devices": devices, "config": config.read_text()}
        plans = report_of(hbmfit, "plan", *words)["plans"]
        assert plans, (job, more)
        for plan in plans:
            yield {**base, "words": own + shlex.split(plan["how"], comments=True), "plan": plan}
        # A fix changes the job as it stands, whose whole spelling only the framework's words give.
        for finding in [] if more else report_of(hbmfit, "estimate", *words)["findings"]:
            for fix in finding["fixes"]:
                lines = re.findall("`([^`]*)`", fix["how"])
                larger = re.match(r"On (\d+) x", fix["how"])
                if all(re.match(SETTING[framework], line) for line in lines):
                    changed = own + shlex.split(" ".join(lines))
                    yield {
                        **base,
                        "words": changed,
                        "devices": int(larger[1]) if larger else devices,
                    }


def general_advice(framework):
    """The settings of the framework's table of spellings, and of its situations."""
    source = (ROOT / "src" / "hbmfit" / "frameworks" / f"{framework}.cc").read_text()
    table = re.search(r"auto table = .*?\}\);", source, re.S)[0]
    text = re.sub(r'"\s+"', "", table).replace("{factor}", "2").replace("{subject}", "4096")
    text = text.replace("{{", "{").replace("}}", "}")
    for row in json.loads((ROOT / "data" / "libraries.json").read_text())["situations"]:
        if row.get("frameworks") == [framework]:
            text += json.dumps(row).replace("{subject}", "8")
    for line in sorted(set(re.findall("`([^`]*)`", text))):
        # Only an earlier Levanter has this one, as only that makes the logits whole.
        if not re.match(SETTING[framework], line) or "cross_entropy_block_size" in line:
            continue
        if framework == "maxtext" and "=" not in line:
            line += "=2048" if "length" in line else "=2"
        elif framework != "maxtext" and " " not in line:
            line += " " + VALUES.get(line, "8")
        yield {"devices": 8, "config": FILES.get(framework), "words": shlex.split(line)}


def compressed_caches(hbmfit, folder):
    """Jobs that ask vLLM for the cache of DeepSeek 4, each with our own figure."""
    flash, pro = [0, 0, *[4, 128] * 20, 4], [128, 128, *[4, 128] * 29, 4]
    for compressions, seq, device, step_tokens in [
        ([128, 128, *[128, 4] * 20, 128], 32768, "h200", 8192),  # the class's defaults
        (flash, 1000, "h200", 8192),
        (flash, 2**20, "b200", 16384),
        (pro, 131072, "a100", 2048),
        ([4, 128] * 3, 65536, "mi300x", 16384),
    ]:
        config = {"model_type": "deepseek_v4", "hidden_size": 4096, "num_attention_heads": 64}
        config |= {"vocab_size": 1024, "num_hidden_layers": len(compressions)}
        (folder / "config.json").write_text(json.dumps(config | {"compress_ratios": compressions}))
        job = [folder / "config.json", "--framework=vllm", f"--on={device}:8", f"--seq={seq}"]
        rows = report_of(hbmfit, "estimate", *job)["memory"]["rows"]
        yield {
            "words": [f"--max-model-len={seq}", f"--max-num-batched-tokens={step_tokens}"],
            "compressions": compressions,
            "cache_bytes": next(row["bytes"] for row in rows if row["role"] == "kv-cache"),
        }


@pytest.fixture(scope="module")
def parsed(hbmfit, require_namespaces, tmp_path_factory):
    """Each framework's jobs, with its answers. Their imports are slow, so they run together."""
    require_namespaces()
    folder = tmp_path_factory.mktemp("configurations")

    def parse(framework):
        jobs = [*plans_and_fixes(hbmfit, folder, framework), *general_advice(framework)]
        jobs += compressed_caches(hbmfit, folder) if framework == "vllm" else []
        jobs.append(
            {**jobs[0], "words": ["no_such=1"] if framework == "maxtext" else ["--no", "1"]}
        )
        return list(zip(jobs, ask(framework, jobs), strict=True))

    with ThreadPoolExecutor() as pool:
        return {framework: pool.submit(parse, framework) for framework in JOBS}


@pytest.mark.parametrize("framework", JOBS)
def test_the_parser_takes_every_line_and_refuses_a_wrong_one(parsed, framework):
    *ours, (_, wrong) = parsed[framework].result()
    assert len(ours) > 15
    assert [(job["words"], answer) for job, answer in ours if "error" in answer] == []
    assert "error" in wrong


@pytest.mark.parametrize("framework", JOBS)
def test_the_framework_understands_a_plan_as_it_was_meant(parsed, framework):
    for job, answer in parsed[framework].result()[:-1]:
        if plan := job.get("plan"):
            mesh = {axis: size for axis, size in plan["mesh"].items() if size > 1}
            assert answer["mesh"] == mesh, job["words"]
            assert answer["seq"] == int(plan["settings"][plan["settings"].index("--seq") + 1])
            for key in {"batch", "grad_accum"} & answer.keys():
                assert answer[key] == plan[key], job["words"]


def test_deepseek_4s_cache_is_what_vllm_demands_to_start(parsed):
    caches = [(job, answer) for job, answer in parsed["vllm"].result() if "compressions" in job]
    assert len(caches) == 5
    for job, answer in caches:
        assert answer == {"cache_bytes": job["cache_bytes"]}, job["words"]
