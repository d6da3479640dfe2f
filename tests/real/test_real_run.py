"""`hbmfit run` on real JAX. Memory is only short under a limit that the job sets on itself."""

import json
import os
import sys

GIB = 2**30
JOB = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, ({16 * GIB},) * 2)
import jax, jax.numpy as jnp

@jax.jit
def distances(x):
    return jnp.sort(x[:, None] - x[None, :])[:, 1]

print(distances(jnp.ones(int(sys.argv[1]))).sum())
"""


def run(hbmfit, tmp_path, points, *options):
    (tmp_path / "job.py").write_text(JOB)
    job = ["--", sys.executable, tmp_path / "job.py", points]
    result = hbmfit("run", "--json", *options, *job, env=os.environ | {"TMPDIR": str(tmp_path)})
    return result, json.loads(result.stderr[result.stderr.index('{\n  "schema"') :])


def test_an_allocation_that_fails(hbmfit, tmp_path):
    result, report = run(hbmfit, tmp_path, 2**18)
    assert result.returncode == 1
    assert result.stderr.startswith("Traceback")
    assert report["facts"]["requested_bytes"] >= 256 * GIB
    assert report["findings"][0]["cause"] == "host-memory"


def test_its_dump_names_the_array(hbmfit, tmp_path):
    result, report = run(hbmfit, tmp_path, 2**18, "--dump")
    assert result.returncode == 1
    assert report["buffers"][0]["shape"].startswith("f32[262144,262144]")
    assert report["buffers"][0]["source"].endswith("job.py:8")


def test_the_dump_of_a_job_that_succeeds(hbmfit, tmp_path):
    result, report = run(hbmfit, tmp_path, 1024, "--dump")
    assert (result.returncode, result.stdout, report["failure"]) == (0, "0.0\n", "none")
    assert report["memory"]["temp_bytes"] >= 4 * 1024**2
