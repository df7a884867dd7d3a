"""The KSKT model. Importing this package registers it with transformers' auto classes."""

from transformers import AutoConfig, AutoModelForCausalLM

from kskt.model.configuration import KSKTConfig
from kskt.model.modeling import KSKTForCausalLM

__all__ = ["KSKTConfig", "KSKTForCausalLM"]

AutoConfig.register(KSKTConfig.model_type, KSKTConfig)
AutoModelForCausalLM.register(KSKTConfig, KSKTForCausalLM)

# `save_pretrained` then writes the model's code beside its weights.
KSKTConfig.register_for_auto_class()
KSKTForCausalLM.register_for_auto_class("AutoModelForCausalLM")
