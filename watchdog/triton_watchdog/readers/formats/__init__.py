"""The log formats that are recognised by their content."""

from triton_watchdog.readers.formats import application_log, gpus, machines, metrics_pages, processes
from triton_watchdog.readers.formats.json_logs import json_lines, prometheus_replies

# Each tool that matches reads the log, since one loop may run several. Otherwise the first of the last resorts
# that matches reads it, and failing that the general table reader.
LAST_RESORTS = (processes.mprof, application_log.application_log, json_lines, prometheus_replies)
FORMATS = (
    *(gpus.nvidia_smi, gpus.nvidia_smi_query, gpus.gpustat, gpus.tegrastats, gpus.dcgmi),
    *(metrics_pages.metrics_pages, machines.kubectl_top, processes.top, processes.pidstat, processes.ps),
    *(machines.free, machines.vmstat, machines.procfs, machines.docker_stats, *LAST_RESORTS),
)
