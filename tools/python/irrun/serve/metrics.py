"""What /metrics shows. A model's label is a name from the folder, or empty: never a client's text."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)

REQUESTS = Counter("irrun_requests", "Requests for inference", ["model", "status"])
REQUEST_SECONDS = Histogram("irrun_request_seconds", "From a whole request to its answer", ["model"], buckets=_SECONDS)
RUN_SECONDS = Histogram("irrun_run_seconds", "Runs of the model", ["model"], buckets=_SECONDS)
JOINED = Counter("irrun_joined_requests", "Requests that were answered from a joined run", ["model"])
WAITING = Gauge("irrun_waiting_requests", "Requests in the queue", ["model"])
LOADS = Counter("irrun_loads", "Attempts to load a model", ["model", "outcome"])
