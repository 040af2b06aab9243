"""What the benchmarks need to know about this machine."""

import os
from pathlib import Path


def _cpu_info(*labels: str) -> str:
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        label, _, value = line.partition(":")
        if label.strip() in labels:
            return value.strip()
    return ""


def cpu_name() -> str:
    """A virtual machine may give only the brand, so the family tells the generation."""
    name, family = _cpu_info("model name") or os.uname().machine, _cpu_info("cpu family")
    return f"{name} (family {family}, model {_cpu_info('model')})" if family else name


def has_bf16_instructions() -> bool:
    return bool({"avx512_bf16", "amx_bf16", "bf16"} & set(_cpu_info("flags", "Features").split()))


def allowed_cpus() -> list[int]:
    """The CPUs that this process may use: first one of each physical core, then their siblings."""
    cores: dict[str, int] = {}
    allowed = sorted(os.sched_getaffinity(0))
    for cpu in allowed:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return [*cores.values(), *(cpu for cpu in allowed if cpu not in cores.values())]


def read_into_page_cache(path: Path) -> None:
    """So that no engine's start waits for the disk."""
    chunk = bytearray(1 << 20)
    for file in path.glob("*.safetensors") if path.is_dir() else [path]:
        with open(file, "rb", buffering=0) as stream:
            while stream.readinto(chunk):
                pass
