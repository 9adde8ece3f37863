# A Dask scheduler and a worker for each of two GPUs. See docs/dask.md.
# Whoever reaches a scheduler can run code on its workers, so its port is for this machine only.
x-node: &node
  image: gpuboost
  entrypoint: [dask]
  init: true

x-worker: &worker
  <<: *node
  command: [worker, "tcp://scheduler:8786", --no-dashboard]
  depends_on: [scheduler]
  restart: on-failure
  shm_size: 1gb  # for NCCL
  volumes: ["${DATA:?Set DATA to the folder of the tables}:/data:ro"]

services:
  scheduler:
    <<: *node
    command: [scheduler, --no-dashboard]
    ports: ["127.0.0.1:8786:8786"]

  worker-0:
    <<: *worker
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["0"], capabilities: [gpu] }]

  worker-1:
    <<: *worker
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["1"], capabilities: [gpu] }]

  # docker compose run --rm gpuboost train FOLDER --scheduler tcp://scheduler:8786 ...
  gpuboost:
    image: gpuboost
    profiles: [client]
    volumes: ["${DATA:?Set DATA to the folder of the tables}:/data"]
