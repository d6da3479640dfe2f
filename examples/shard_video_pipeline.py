"""Shards a video diffusion pipeline over all the devices.

This one is tiny and random, so that it runs anywhere: PJRT_DEVICE=CPU CPU_NUM_DEVICES=8. For a real
one, use CogVideoXPipeline.from_pretrained(..., torch_dtype=torch.bfloat16).
"""

import diffusers
import hbmfit.torch_xla
import torch
import torch_xla
import torch_xla.runtime as xr
import transformers


def tiny_pipeline():
    torch.manual_seed(0)
    text = transformers.T5Config(
        vocab_size=128, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4
    )
    transformer = diffusers.CogVideoXTransformer3DModel(
        num_attention_heads=4,
        attention_head_dim=8,
        in_channels=4,
        out_channels=4,
        time_embed_dim=8,
        text_embed_dim=32,
        num_layers=2,
        sample_width=8,
        sample_height=8,
        sample_frames=5,
        max_text_seq_length=16,
    )
    vae = diffusers.AutoencoderKLCogVideoX(
        down_block_types=("CogVideoXDownBlock3D",) * 2,
        up_block_types=("CogVideoXUpBlock3D",) * 2,
        block_out_channels=(8, 8),
        latent_channels=4,
        layers_per_block=1,
        norm_num_groups=2,
    )
    return diffusers.CogVideoXPipeline(
        tokenizer=None,
        text_encoder=transformers.T5EncoderModel(text).eval(),
        vae=vae.eval(),
        transformer=transformer.eval(),
        scheduler=diffusers.CogVideoXDDIMScheduler(),
    )


@torch.no_grad()
def generate(pipeline):
    tokens = torch.arange(16).view(1, 16).to(pipeline.device)
    return pipeline(
        prompt_embeds=pipeline.text_encoder(tokens)[0],
        guidance_scale=1.0,
        height=16,
        width=16,
        num_frames=5,
        num_inference_steps=1,
        generator=torch.Generator().manual_seed(0),
        output_type="pt",
    ).frames


if __name__ == "__main__":
    xr.use_spmd()
    pipeline = tiny_pipeline()
    sharded = hbmfit.torch_xla.shard(pipeline)
    video = generate(pipeline)
    torch_xla.sync()
    print(sharded)
    print("video:", tuple(video.shape))
