"""A backbone's configuration, with the widths and switches of the four KSKT parts."""

from typing import Any

from transformers import AutoConfig, PreTrainedConfig

BACKBONES = ("llama", "qwen2", "qwen3")


def preset_widths(backbone: Any, preset: str) -> dict[str, Any]:
    d, ffn = backbone.hidden_size, backbone.intermediate_size
    presets = {
        "default": {"context_size": d // 8, "position_size": d // 8, "expert_size": ffn // 8},
        "published": {"context_size": d, "position_size": d // 2, "expert_size": ffn},
    }
    if preset not in presets:
        raise ValueError(f"Unknown preset '{preset}'. Choose from: {', '.join(presets)}.")
    return presets[preset] | {"gate_dropout": 0.1 if preset == "published" else 0.0}


def check_backbone(backbone: Any) -> None:
    if backbone.model_type not in BACKBONES:
        raise ValueError(
            f"KSKT cannot be built on a '{backbone.model_type}' model. "
            f"Choose one of: {', '.join(BACKBONES)}."
        )
    if "sliding_attention" in (getattr(backbone, "layer_types", None) or ()):
        raise ValueError("KSKT cannot be built on a backbone with sliding-window attention.")


class KSKTConfig(PreTrainedConfig):
    """`role_headers` holds the token ids that open a system, a user and an assistant turn."""

    model_type = "kskt"
    sub_configs = {"text_config": AutoConfig}  # noqa: RUF012

    text_config: Any = None
    role_headers: list[list[int]] | None = None
    layer_interval: int = 4
    context_size: int = 64
    position_size: int = 64
    expert_size: int = 128
    gate_dropout: float = 0.0
    slow_share: float = 0.1
    use_mupe: bool = True
    use_dsaa: bool = True
    use_brm: bool = True
    use_samoe: bool = True
    tie_word_embeddings: bool = False

    def __post_init__(self, **kwargs: Any) -> None:
        if not isinstance(self.text_config, PreTrainedConfig):
            self.text_config = AutoConfig.for_model(**self.text_config or {"model_type": "llama"})
        check_backbone(self.text_config)
        self.tie_word_embeddings = self.text_config.tie_word_embeddings
        super().__post_init__(**kwargs)

    @property
    def kskt_layers(self) -> range:
        step = self.layer_interval
        return range(step - 1, self.text_config.num_hidden_layers, step)
