{{ include "triton-watchdog.objects" . }}
