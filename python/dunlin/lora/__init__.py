"""LoRA adapters."""

from dunlin.lora.request import LoRARequest

__all__ = ["LoRARequest"]
