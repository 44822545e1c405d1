"""What this machine's CPU offers, and the process-wide settings that make Paddle fast on it."""

import contextlib
import ctypes
import functools
import math
import os
import platform
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

OFF_SWITCH = "PADDLEKIT_TUNE_CPU"
OMP = "OMP_NUM_THREADS"
THREAD_VARIABLES = (OMP, "MKL_NUM_THREADS", "CPU_NUM")
_WINDOWS_AVX2 = 40  # PF_AVX2_INSTRUCTIONS_AVAILABLE


def tuning_enabled() -> bool:
    return os.environ.get(OFF_SWITCH, "1").lower() not in ("0", "false", "off", "no")


_before_paddle: dict[str, str | None] = {}


def users_omp_setting() -> str | None:
    """Return the user's own OMP_NUM_THREADS, and not the 1 that importing Paddle sets."""
    value = os.environ.get(OMP)
    if "paddle" not in sys.modules:
        _before_paddle[OMP] = value
    if value != "1" or _before_paddle.get(OMP) == "1":
        return value
    return value if f"{OMP}=1" in _read(Path("/proc/self/environ")).split("\0") else None


def requested_threads() -> int | None:
    """The thread count that the user set, if any."""
    for name in THREAD_VARIABLES:
        value = (users_omp_setting() if name == OMP else os.environ.get(name)) or ""
        value = value.split(",")[0].strip()
        if value.isdecimal() and int(value) > 0:
            return int(value)
    return None


def usable_cores() -> int:
    """Count the cores that affinity and container limits leave, unless the user set a number."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return requested_threads() or min(cores, _own_quota() or cores)


@functools.cache
def _own_quota() -> int | None:
    return container_quota(Path("/sys/fs/cgroup"), _read(Path("/proc/self/cgroup")))


def container_quota(root: Path, membership: str) -> int | None:
    """The tightest CPU quota, in cores, on the way up from the cgroups in `membership`."""
    folders = {root, root / "cpu"}
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            base, group = root / "cpu" if controllers else root, Path(path.lstrip("/"))
            folders.update(base / part for part in (group, *group.parents))
    quotas = []
    for folder in folders:
        version_1 = f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        fields = (_read(folder / "cpu.max") or version_1).split()
        if len(fields) == 2 and all(field.isdecimal() and int(field) for field in fields):
            quotas.append(math.ceil(int(fields[0]) / int(fields[1])))
    return min(quotas, default=None)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


@functools.cache
def features() -> frozenset[str]:
    """Return the first core's vendor and instruction sets as words. On macOS the set is empty."""
    if sys.platform == "win32":
        has_avx2 = ctypes.windll.kernel32.IsProcessorFeaturePresent(_WINDOWS_AVX2)
        vendor = os.environ.get("PROCESSOR_IDENTIFIER", "").split()[-1:]
        return frozenset([*vendor, *(("avx2", "fma") if has_avx2 else ())])  # FMA came first
    return frozenset(_read(Path("/proc/cpuinfo")).split("\n\n")[0].split())


@functools.cache
def microsoft_openmp() -> ctypes.PyDLL | None:
    """Load the OpenMP library that oneDNN uses on Windows, where Paddle sets only Intel's."""
    return ctypes.PyDLL("vcomp140.dll") if sys.platform == "win32" else None


def set_onednn_threads(count: int) -> None:
    """Set oneDNN's thread count where Paddle's setting misses it. Import Paddle first."""
    if openmp := microsoft_openmp():
        openmp.omp_set_num_threads(count)


def choose_mkl_kernel() -> None:
    """Paddle's MKL takes a generic kernel on AMD unless told, before its first use, to use AVX2."""
    if tuning_enabled() and {"AuthenticAMD", "avx2", "fma"} <= features():
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_GLIBC_MMAP_MAX, _GLIBC_LARGEST_THRESHOLD = 65536, 32 << 20
_reusing = threading.Lock()


@contextlib.contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Keep freed tensors in the heap.

    Paddle takes CPU tensors straight from malloc. glibc returns large blocks to the kernel when
    they are freed, so every batch would fault all its activations in afresh.
    """
    user_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    applies = not user_tuned and tuning_enabled() and platform.libc_ver()[0] == "glibc"
    if not applies or not _reusing.acquire(blocking=False):  # the outermost use ends it
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        # glibc stops adapting once it is tuned, so leave the values that it would adapt to.
        libc.mallopt(_M_MMAP_MAX, _GLIBC_MMAP_MAX)
        libc.mallopt(_M_MMAP_THRESHOLD, _GLIBC_LARGEST_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _GLIBC_LARGEST_THRESHOLD)
        libc.malloc_trim(0)
        _reusing.release()
