version: 1

devices:
  worker: [{type: gpu, min_memory: 1 GiB}, {}]

contexts:
  lab:
    devices: [worker]
    cuda: {limits: {stack_size: 4 KiB}}

queues:
  upload: {context: lab}
  compute: {context: lab, profiling: true, cuda: {priority: high}}

programs:
  p:
    defines: {GAIN: 3}
    include_dirs: [kernels/include]
    headers: {site.h: "#define BIAS 100"}
    opencl: {sources: [kernels/fill.cl], options: [-cl-mad-enable]}
    cuda: {sources: [kernels/fill.cu], kernels: [fill], jit: {max_registers: 32}}

handles:
  filler: {queues: [compute, upload], program: p}

profiles:
  loud: {programs: {p: {defines: {GAIN: 50}}}}
