# yaml-language-server: $schema=../schemas/config.schema.json
# One process for each GPU of a node, as srun, mpirun or torchrun starts them.
extends: [site.yaml]

devices:
  worker: [{type: gpu, pick: local_rank}]  # no CPU to fall back to: a bad node fails at once

queues:
  transfer: {cuda: {non_blocking: true}}

handles:
  loader: {queues: [transfer], program: null}

profiles:
  oversubscribed:  # more ranks than GPUs
    devices:
      worker: {shared: true}
