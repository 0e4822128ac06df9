"""The log formats that are recognised by their content."""

from triton_watchdog.readers.formats import (
    application_log,
    gpus,
    json_logs,
    machines,
    metrics_pages,
    processes,
)

# Each of these that matches reads the log, since one loop may run several tools.
TOOLS = (
    gpus.nvidia_smi,
    gpus.nvidia_smi_query,
    gpus.gpustat,
    gpus.tegrastats,
    gpus.dcgmi,
    metrics_pages.metrics_pages,
    machines.kubectl_top,
    processes.top,
    processes.pidstat,
    processes.ps,
    machines.free,
    machines.vmstat,
    machines.procfs,
    machines.docker_stats,
)
# Otherwise the first of these that matches reads it, and failing that the general table reader.
OTHERS = (
    processes.mprof,
    application_log.application_log,
    json_logs.json_lines,
    json_logs.prometheus_replies,
)
FORMATS = (*TOOLS, *OTHERS)
