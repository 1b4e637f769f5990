# Programs inside the wheels of silx 3.1.3 and nabu 2026.1.2, and what building each one gives.
silx-addition:
  api: opencl
  program:
    sources: ['pkg://silx/resources/opencl/addition.cl']
  kernel_names: [addition]
silx-sparse:
  api: opencl
  program:
    sources: ['pkg://silx/resources/opencl/sparse.cl']
    defines: {IMAGE_WIDTH: 48, DTYPE: float, IDX_DTYPE: int}
  kernel_names: [densify_csr]
silx-convolution:
  api: opencl
  program:
    sources: ['pkg://silx/resources/opencl/convolution.cl']
    defines: {USED_CONV_MODE: 2}
  kernel_names: [convol_1D_X, convol_1D_Y, convol_1D_Z, convol_2D_XY, convol_2D_XZ, convol_2D_YZ, convol_3D_XYZ]
silx-medfilt:
  api: opencl
  program:
    sources: ['pkg://silx/resources/opencl/preprocess.cl', 'pkg://silx/resources/opencl/bitonic.cl', 'pkg://silx/resources/opencl/medfilt.cl']
    defines: {NIMAGE: 4096}
    headers: {for_eclipse.h: ''}
  kernel_names: [bsort_all, bsort_book, bsort_file, bsort_horizontal, bsort_vertical, corrections, corrections2,
    corrections3, corrections3Poisson, medfilt2d, s16_to_float, s32_to_float, s8_to_float, u16_to_float,
    u32_to_float, u8_to_float]
silx-backproj:
  api: opencl
  program:
    sources: ['pkg://silx/resources/opencl/backproj.cl', 'pkg://silx/resources/opencl/array_utils.cl']
    defines: {DONT_USE_TEXTURES: null}
  kernel_names: [backproj_cpu_kernel, cpy2d, inplace_complex_mul_2Dby1D, inplace_complex_mul_3Dby1D]
silx-linalg:
  api: opencl
  program:
    sources: ['pkg://silx/resources/opencl/linalg.cl']
  kernel_names: [kern_divergence2D, kern_gradient2D]
silx-bitshuffle-lz4:
  api: opencl
  program:
    sources: ['pkg://silx/resources/opencl/codec/bitshuffle_lz4.cl']
  kernel_names: [bslz4_decompress_block, bslz4_decompress_frame, lz4_unblock]
silx-statistics-nokernels:
  api: opencl
  program:
    sources: ['pkg://silx/resources/opencl/doubleword.cl', 'pkg://silx/resources/opencl/statistics.cl']
    headers: {for_eclipse.h: ''}
  kernel_names: []
nabu-transpose:
  api: opencl
  program:
    sources: ['pkg://nabu/opencl/src/transpose.cl']
    defines: {SRC_DTYPE: unsigned short, DST_DTYPE: float}
  kernel_names: [transpose]
nabu-fftshift:
  api: opencl
  program:
    sources: ['pkg://nabu/opencl/src/fftshift.cl']
    defines: {DTYPE: float, DTYPE_OUT: cfloat_t, CAST_TO_COMPLEX: null}
  kernel_names: [fftshift_x, fftshift_x_inplace]
silx-sparse-no-defines:
  api: opencl
  program:
    sources: ['pkg://silx/resources/opencl/sparse.cl']
  fails_with: Please define IMAGE_WIDTH parameter
silx-medfilt-no-stub:
  api: opencl
  program:
    sources: ['pkg://silx/resources/opencl/preprocess.cl', 'pkg://silx/resources/opencl/bitonic.cl', 'pkg://silx/resources/opencl/medfilt.cl']
    defines: {NIMAGE: 4096}
  fails_with: '''for_eclipse.h'' file not found'
silx-medfilt-wrong-order:
  api: opencl
  program:
    sources: ['pkg://silx/resources/opencl/medfilt.cl', 'pkg://silx/resources/opencl/bitonic.cl', 'pkg://silx/resources/opencl/preprocess.cl']
    defines: {NIMAGE: 4096}
    headers: {for_eclipse.h: ''}
  fails_with: my_sort_file
nabu-cu-medfilt:
  api: cuda
  program:
    sources: ['pkg://nabu/cuda/src/medfilt.cu']
    defines: {USED_CONV_MODE: 0, MEDFILT_X: 3, MEDFILT_Y: 3, DO_THRESHOLD: 1}
    kernels: [medfilt2d]
nabu-cu-convolution:
  api: cuda
  program:
    sources: ['pkg://nabu/cuda/src/convolution.cu']
    defines: {USED_CONV_MODE: 2}
    kernels: [convol_1D_X, convol_1D_Y, convol_1D_Z, convol_2D_XY, convol_2D_XZ, convol_2D_YZ, convol_3D_XYZ]
nabu-cu-flatfield:
  api: cuda
  program:
    sources: ['pkg://nabu/cuda/src/flatfield.cu']
    defines: {N_FLATS: 2, N_DARKS: 1}
    kernels: [flatfield_normalization]
nabu-cu-backproj:
  api: cuda
  program:
    sources: ['pkg://nabu/cuda/src/backproj.cu']
    defines: {SHARED_SIZE: 256, USE_TEXTURES: null, uint: unsigned int}
    kernels: [backproj]
nabu-cu-flatfield-no-defines:
  api: cuda
  program:
    sources: ['pkg://nabu/cuda/src/flatfield.cu']
    kernels: []
  fails_with: Please provide the N_FLATS variable
