# The file that plan.svg shows.
devices:
  worker: {type: gpu, requires: [fp64], min_memory: 4 GB}
  helper: {type: cpu}
queues:
  upload: {device: worker}
  compute: {device: worker}
  background: {device: helper}
programs:
  filters:
    context: worker
    opencl: {sources: [../examples/guided_filter/kernels/filters.cl]}
    cuda: {sources: [../examples/guided_filter/kernels/filters.cu]}
handles:
  denoiser: {queues: [upload, compute], program: filters}
  archiver: {queues: [background]}
