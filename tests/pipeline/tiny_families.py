"""Untrained video-language models of a few thousand weights, each with its family's own processor."""

import torch
import transformers as t

FAMILIES = ["qwen2_vl", "qwen2_5_vl", "qwen3_vl", "llava_onevision", "internvl"]
_TEXT = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
_VISION = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def _template(video):
    return (
        "<|im_start|>system\nBe brief.<|im_end|>\n{% for m in messages %}<|im_start|>{{ m.role }}\n"
        f"{{% for c in m.content %}}{{{{ c.text if c.type == 'text' else '{video}' }}}}{{% endfor %}}<|im_end|>\n"
        "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


def _tokenizer(folder, **named):
    extra = {"start_token": "<|im_start|>"} | named
    return t.AutoTokenizer.from_pretrained(folder, eos_token="<|im_end|>", bos_token=None, extra_special_tokens=extra)


def _qwen(family, folder):
    names = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    tokenizer = _tokenizer(folder, **{f"{key}_token": f"<|{name}|>" for key, name in names.items()})
    rope = {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}}
    vision = {"depth": 2, "num_heads": 2, "patch_size": 14} | {
        "qwen2_vl": {"embed_dim": 32, "hidden_size": 64},
        "qwen2_5_vl": {"hidden_size": 32, "intermediate_size": 64, "out_hidden_size": 64, "fullatt_block_indexes": [1]},
        "qwen3_vl": {
            "hidden_size": 32,
            "intermediate_size": 64,
            "out_hidden_size": 64,
            "deepstack_visual_indexes": [0, 1],
        },
    }[family]
    ids = {f"{key}_token_id": tokenizer.convert_tokens_to_ids(f"<|{name}|>") for key, name in names.items()}
    size = {"size": {"shortest_edge": 56 * 56, "longest_edge": 112 * 112 * 2}, "patch_size": 14}
    videos = (t.Qwen3VLVideoProcessor if family == "qwen3_vl" else t.Qwen2VLVideoProcessor)(**size)
    kind = {"qwen2_vl": t.Qwen2VLProcessor, "qwen2_5_vl": t.Qwen2_5_VLProcessor, "qwen3_vl": t.Qwen3VLProcessor}[family]
    template = _template("<|vision_start|><|video_pad|><|vision_end|>")
    processor = kind(t.Qwen2VLImageProcessor(**size), tokenizer, videos, chat_template=template)
    return processor, rope | ({"head_dim": 16} if family == "qwen3_vl" else {}), {"vision_config": vision, **ids}


def _llava_onevision(_, folder):
    tokenizer, size = _tokenizer(folder, image_token="<image>", video_token="<video>"), {"height": 56, "width": 56}
    parts = t.LlavaOnevisionImageProcessor(size=size), tokenizer, t.LlavaOnevisionVideoProcessor(size=size)
    processor = t.LlavaOnevisionProcessor(*parts, num_image_tokens=16, chat_template=_template("<video>\\n"))
    vision = _VISION | {
        "model_type": "siglip_vision_model",
        "image_size": 56,
        "patch_size": 14,
        "vision_use_head": False,
    }
    ids = {"image_token_index": tokenizer.image_token_id, "video_token_index": tokenizer.video_token_id}
    return processor, {"model_type": "qwen2"}, {"vision_config": vision, **ids}


def _internvl(_, folder):
    named = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<IMG_CONTEXT>"}
    tokenizer, size = _tokenizer(folder, video_token="<video>", **named), {"height": 56, "width": 56}
    parts = t.GotOcr2ImageProcessor(size=size), tokenizer, t.InternVLVideoProcessor(size=size)
    processor = t.InternVLProcessor(*parts, image_seq_length=4, chat_template=_template("<video>\\n"))
    others = {"vision_config": _VISION | {"image_size": [56, 56]}, "image_token_id": tokenizer.context_image_token_id}
    return processor, {"model_type": "qwen2"}, others


def save_tiny(family, tokenizer_folder, folder):
    processor, text, others = {"llava_onevision": _llava_onevision, "internvl": _internvl}.get(family, _qwen)(
        family, tokenizer_folder
    )
    text |= _TEXT | {
        "num_key_value_heads": 2,
        "vocab_size": len(processor.tokenizer),
        "bos_token_id": None,
        "eos_token_id": None,
    }
    torch.manual_seed(0)
    model = t.AutoModelForImageTextToText.from_config(t.AutoConfig.for_model(family, text_config=text, **others))
    for weight in model.parameters():
        if weight.ndim > 1:
            torch.nn.init.normal_(weight, std=0.15)  # or attention is even, and a wrong position would not show
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
