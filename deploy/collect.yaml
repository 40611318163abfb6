# The configuration of aco-collect. These are the defaults; docs/daemon.md has every key.
version: 1
listen: 127.0.0.1:9747
budget: 1%
history: 30s
max_size: 10GiB
max_age: 7d
incident_max_age: 30d

# On the default address, /metrics shows other users' services only to these and to root.
# metrics_users: [prometheus]
# sla: sla.yaml
# webhook: http://127.0.0.1:8080/incidents
# otlp: http://127.0.0.1:4318
# watch:
#   - {name: tritonserver, service: triton}
