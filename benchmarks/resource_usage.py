"""Peak memory and the CPU time of child processes, on Linux, macOS and Windows."""

import math
import sys

if sys.platform == "win32":
    import psutil
else:
    import resource


def get_peak_memory_bytes() -> int:
    """Return the peak resident set size of this process."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    else:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def get_children_cpu_s() -> float:
    """Return the user and system time of the child processes that have exited. On Windows, which lacks it, NaN."""
    if sys.platform == "win32":
        return math.nan
    else:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
