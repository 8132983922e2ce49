"""Reads the fields of a config.json that decide the cache's size, and refuses unknown layouts.

New architectures announce their caches in new fields. So a field that sounds cache-related is
refused unless it is known here: a list of the bad ones would always be a release behind.
"""

import re
from collections import Counter
from enum import Enum, auto
from typing import Any

from kvopt.errors import InputError

MAX_DIMENSION = 2**20


class LayerKind(Enum):
    FULL = auto()
    WINDOW = auto()
    LINEAR = auto()
    MAMBA = auto()
    CACHELESS = auto()


# The fields that list the layers, and what each of their entries means.
_LAYER_LISTS = {
    "layer_types": {
        "full_attention": LayerKind.FULL,
        "deepseek_sparse_attention": LayerKind.FULL,
        "sliding_attention": LayerKind.WINDOW,
        "linear_attention": LayerKind.LINEAR,
    },
    "hybrid_override_pattern": {
        "*": LayerKind.FULL,
        "M": LayerKind.MAMBA,
        "E": LayerKind.CACHELESS,
        "-": LayerKind.CACHELESS,
    },
    "layers_block_type": {
        "attention": LayerKind.FULL,
        "mamba": LayerKind.MAMBA,
        "moe": LayerKind.CACHELESS,
        "mlp": LayerKind.CACHELESS,
    },
}

_SOUNDS_CACHE_RELATED = re.compile(
    r"kv|key_value|cache|compress|window|sliding|swa_|local_att|attention_chunk|sparse_att|"
    r"index(er)?_|dsa_|head_dim|head_size|multi_query|query_groups|attention_groups|linear_(?!b)|"
    r"lightning|mamba|ssm|recurren|conv_|state_size|hybrid|layers?_types?|block_(types?|configs)|"
    r"(attn|attention)_(layer|type)|layer_(pattern|config)|cross_att|is_encoder_decoder|"
    r"^(use_)?cla(_|$)|loops|_ut_steps"
)

# Fields that apply only to one kind of layer: without such layers, the layout is not understood.
_FIELDS_OF_KIND = {
    LayerKind.LINEAR: re.compile(r"linear_(num_(key|value)_heads|(key|value)_head_dim|conv_.*)"),
    LayerKind.MAMBA: re.compile(r"mamba_.*|use_mamba_kernels|ssm_state_size|conv_kernel"),
}
_FIELDS_OF_LATENT = re.compile(
    r"kv_lora_rank|(qk|qk_nope|qk_rope|v)_head_dim|mla_scale_kv_lora|"
    r"index_(head_dim|n_heads|topk)|indexer_rope_interleave"
)
_FIELDS_OF_ANY = re.compile(
    # Those that are read.
    r"num_(global_)?key_value_heads|(global_|attention_)?head_dim|(use_)?sliding_window|"
    r"layer_types|hybrid_override_pattern|layers_block_type|"
    # Those that do not change the size of the cache. Draft (MTP) layers are left out on purpose.
    r"use_cache|cache_implementation|max_window_layers|_?sliding_window_pattern|mlp_layer_types|"
    r".*qkv.*|mtp_.*|mamba_ssm_dtype|use_conv_bias"
)
# Fields that describe an ordinary cache as long as they hold this value, or a list of it.
_PLAIN_VALUES = {"attn_type_list": 1, "indexer_types": "full", "index_topk_freq": 1}


class ModelFields:
    """The language model's part of a config.json. Null counts as left out."""

    def __init__(self, config: Any, model: str) -> None:
        self._model = model
        text = config.get("text_config", config) if isinstance(config, dict) else None
        if not isinstance(text, dict):
            raise self.refusal("this is not a model's config.json")
        self._fields = {name: value for name, value in text.items() if value is not None}
        self._quantization = text.get("quantization_config") or config.get("quantization_config")

    def refusal(self, problem: str) -> InputError:
        return InputError(f"{self._model}: {problem}; give the size with --bytes-per-token instead")

    def has(self, name: str) -> bool:
        return name in self._fields

    def number(self, *names: str, minimum: int = 1) -> int:
        """The value of the first of `names` that is present."""
        name = next(filter(self.has, names), None)
        if name is None:
            raise self.refusal(f'the config has no "{names[0]}"')
        value = self._fields[name]
        if type(value) is not int or not minimum <= value <= MAX_DIMENSION:
            raise self.refusal(
                f'"{name}" is {value!r:.40}, not a whole number from {minimum} to {MAX_DIMENSION:,}'
            )
        return value

    def heads(self) -> tuple[int, int]:
        """The number of KV heads and the elements in each."""
        return self.number("num_key_value_heads", "num_attention_heads"), self._head_dim()

    def full_heads(self) -> tuple[int, int]:
        """As `heads`, for the full-attention layers, which may have their own shape."""
        heads, head_dim = self.heads()
        if self.has("num_global_key_value_heads"):
            heads = self.number("num_global_key_value_heads")
        if self.has("global_head_dim"):
            head_dim = self.number("global_head_dim")
        return heads, head_dim

    def quantizes_cache(self) -> bool:
        settings = self._quantization if isinstance(self._quantization, dict) else {}
        return any(value for name, value in settings.items() if name.startswith("kv_cache"))

    def count_layers(self) -> Counter[LayerKind]:
        """Refuses a config whose cache is anything more than these layers."""
        layers = self._listed_layers() or self._regular_layers()
        for name, value in self._fields.items():
            if value and _SOUNDS_CACHE_RELATED.search(name) and not self._covers(name, layers):
                raise self.refusal(f'"{name}" describes a cache that kvopt has no formula for')
        if self._uses_window() and not self.has("layer_types"):
            raise self.refusal('no "layer_types" says which layers "sliding_window" applies to')
        if layers[LayerKind.WINDOW] and self.has("kv_lora_rank"):
            raise self.refusal("kvopt has no formula for latent attention with sliding windows")
        if layers[LayerKind.WINDOW] and self._fields.get("use_sliding_window") is False:
            layers[LayerKind.FULL] += layers.pop(LayerKind.WINDOW)
        return layers

    def _head_dim(self) -> int:
        if self.has("head_dim") or self.has("attention_head_dim"):
            return self.number("head_dim", "attention_head_dim")
        head_dim, rest = divmod(self.number("hidden_size"), self.number("num_attention_heads"))
        if rest:
            raise self.refusal('without "head_dim", "hidden_size" must divide among the heads')
        return head_dim

    def _uses_window(self) -> bool:
        if (
            not self._fields.get("sliding_window")
            or self._fields.get("use_sliding_window") is False
        ):
            return False
        if not self.has("max_position_embeddings"):
            return True
        window, context = self._fields["sliding_window"], self._fields["max_position_embeddings"]
        return not (type(window) is type(context) is int and window >= context)

    def _listed_layers(self) -> Counter[LayerKind] | None:
        name = next(filter(self.has, _LAYER_LISTS), None)
        if name is None:
            return None
        entries, kinds = self._fields[name], _LAYER_LISTS[name]
        if not isinstance(entries, list | str) or not entries:
            raise self.refusal(f'"{name}" does not list the layers')
        for entry in entries:
            if not isinstance(entry, str) or entry not in kinds:
                raise self.refusal(f'kvopt has no formula for the {entry!r:.40} layers of "{name}"')
        if self.has("num_hidden_layers") and self.number("num_hidden_layers") != len(entries):
            raise self.refusal(f'"{name}" lists {len(entries)} layers, not "num_hidden_layers"')
        return Counter(kinds[entry] for entry in entries)

    def _regular_layers(self) -> Counter[LayerKind]:
        total = full = self.number("num_hidden_layers")
        if self.has("full_attention_interval"):
            full = total // self.number("full_attention_interval")
        return Counter({LayerKind.FULL: full, LayerKind.LINEAR: total - full})

    def _covers(self, name: str, layers: Counter[LayerKind]) -> bool:
        value = self._fields[name]
        if name in _PLAIN_VALUES:
            entries = value if isinstance(value, list) else [value]
            return all(entry == _PLAIN_VALUES[name] for entry in entries)
        if _FIELDS_OF_LATENT.fullmatch(name):
            return self.has("kv_lora_rank") or (name == "v_head_dim" and value == self._head_dim())
        return bool(_FIELDS_OF_ANY.fullmatch(name)) or any(
            layers[kind] and pattern.fullmatch(name) for kind, pattern in _FIELDS_OF_KIND.items()
        )
