project(
  'protoclust',
  'c',
  'cpp',
  'cython',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'cpp_std=c++17'],
)

py = import('python').find_installation(pure: false)
numpy = dependency('numpy')

# The exact definitions must round every product, so nothing fuses unless it calls multiply_add.
# Inlining is forced because the tile keeps its sums in registers only once its sizes are constants.
common_args = [
  '-ffp-contract=off',
  '-fno-math-errno',
  '-fno-strict-aliasing',
  '-DCYTHON_INLINE=inline __attribute__((always_inline))',
  '-DNPY_NO_DEPRECATED_API=NPY_1_7_API_VERSION',
]

isa_args = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mf16c']
  avx512 = avx2 + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl']
  isa_args += {'avx2': avx2, 'avx512': avx512, 'avx512vnni': avx512 + ['-mavx512vnni']}
endif

foreach isa, args : isa_args
  if isa in get_option('isas')
    py.extension_module(
      '_kernels_' + isa,
      'src/_kernels.pyx',
      cython_args: ['--module-name', 'protoclust._engine._kernels_' + isa],
      cpp_args: common_args + args,
      dependencies: numpy,
      include_directories: 'src',
      override_options: ['cython_language=cpp'],
      subdir: 'protoclust/_engine',
      install: true,
    )
  endif
endforeach

py.extension_module(
  '_cpu',
  'src/_cpu.pyx',
  include_directories: 'src',
  override_options: ['cython_language=cpp'],
  subdir: 'protoclust/_engine',
  install: true,
)

install_subdir('src/protoclust', install_dir: py.get_install_dir(), install_tag: 'python-runtime')
