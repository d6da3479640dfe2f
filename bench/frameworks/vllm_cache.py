"""What vLLM demands for the cache of one request to DeepSeek 4, by its own code.

Its model cannot be built without a GPU. So the parts of each layer that own a cache are built
alone, and their specs go to its planner.
"""

from types import SimpleNamespace
from typing import Any
from unittest import mock

HEAD_SIZE = 512
INDEX_SIZE = 128
WINDOW = 128


def specs_of(compression: int, config: Any) -> dict[str, Any]:
    import torch
    from vllm.models.deepseek_v4 import attention, compressor
    from vllm.v1.attention.backends.mla import sparse_swa

    cache = config.cache_config
    window = sparse_swa.DeepseekV4SWACache(HEAD_SIZE, WINDOW, torch.uint8, "", cache)
    specs = {"window": window.get_kv_cache_spec(config)}
    if compression == 0:
        return specs
    layer = SimpleNamespace(
        compress_ratio=compression, head_dim=HEAD_SIZE, kv_cache_dtype=cache.cache_dtype
    )
    specs["pooled"] = attention.DeepseekV4Attention.get_kv_cache_spec(layer, config)
    widths = {"unpooled": HEAD_SIZE}
    if compression == 4:
        index = attention.DeepseekV4IndexerCache(INDEX_SIZE + 4, torch.uint8, "", cache, 4)
        specs["index"] = index.get_kv_cache_spec(config)
        widths["unpooled_index"] = INDEX_SIZE
    for name, width in widths.items():
        features = 2 * (2 if compression == 4 else 1) * width
        state = compressor.CompressorStateCache(features, torch.float32, compression, "")
        specs[name] = state.get_kv_cache_spec(config)
    return specs


def least_cache_bytes(compressions: list[int], seq: int, step_tokens: int) -> int:
    """`compressions` has each layer's ratio, or 0 for one with a window alone."""
    import vllm.config.vllm
    from vllm.v1.core import kv_cache_planning as planning
    from vllm.v1.kv_cache_interface import KVCacheLayout

    config = mock.MagicMock(max_in_flight_tokens=2 * step_tokens, speculative_config=None)
    config.model_config.max_model_len = seq
    config.parallel_config.decode_context_parallel_size = 1
    config.scheduler_config.disable_hybrid_kv_cache_manager = False
    config.attention_config.hisparse_config = None
    config.cache_config.configure_mock(cache_dtype="fp8_ds_mla", block_size=256)
    config.cache_config.get_resolved_kv_cache_layout.return_value = KVCacheLayout.BLHNC
    with mock.patch.object(vllm.config.vllm, "_current_vllm_config", config):
        specs = {
            f"{number}.{name}": spec
            for number, compression in enumerate(compressions)
            for name, spec in specs_of(compression, config).items()
        }
    groups = planning.get_kv_cache_groups(config, specs)
    builder = mock.Mock(_get_pool_bytes_per_block=planning._pool_bytes_per_block)
    return int(planning._max_memory_usage_bytes_from_groups(builder, config, groups))
