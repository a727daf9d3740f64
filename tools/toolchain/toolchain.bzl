"""The C++ toolchain for work on torchtap itself. Its warning flags reach no consumer."""

_BUILD = """
load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load("@rules_cc//cc:defs.bzl", "cc_toolchain")

filegroup(name = "none")

cc_toolchain_config(
    name = "config",
    abi_libc_version = "local",
    abi_version = "local",
    compile_flags = {compile_flags},
    compiler = "{compiler}",
    cpu = "k8",
    cxx_builtin_include_directories = {builtin},
    cxx_flags = ["-std=c++20"],
    dbg_compile_flags = ["-g"],
    host_system_name = "local",
    link_flags = {link_flags},
    link_libs = ["-lstdc++", "-lm"],
    opt_compile_flags = ["-O2", "-DNDEBUG"],
    supports_start_end_lib = False,
    target_libc = "local",
    target_system_name = "local",
    tool_paths = {tool_paths},
    toolchain_identifier = "torchtap",
)

cc_toolchain(
    name = "cc",
    all_files = ":none",
    compiler_files = ":none",
    dwp_files = ":none",
    linker_files = ":none",
    module_map = {module_map},
    objcopy_files = ":none",
    strip_files = ":none",
    toolchain_config = ":config",
)

toolchain(
    name = "toolchain",
    toolchain = ":cc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
"""

_TARGET = "x86_64-conda-linux-gnu"

_WARNINGS = ["-Wall", "-Wextra", "-Wnon-virtual-dtor", "-Wimplicit-fallthrough", "-Werror"]

def _write_module_map(ctx, folders):
    """For `layering_check`: the system's headers, which every target may include."""
    found = ctx.execute(["find", "-L"] + folders + ["-type", "f", "-path", "*/include/*", "-printf", 'textual header "%p"\\n'])
    ctx.file("system.modulemap", 'module "crosstool" [system] {\n%s}\n' % found.stdout)

def _toolchain_impl(ctx):
    prefix = ctx.getenv("TORCHTAP_PREFIX")
    if not prefix:
        fail("Run Bazel as tools/bazel, which installs the compiler and the libraries.")
    clang = ctx.getenv("TORCHTAP_CLANG")

    tools = ["ar", "cpp", "gcc", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]
    tool_paths = {tool: "%s/bin/%s-%s" % (prefix, _TARGET, tool) for tool in tools}
    tool_paths |= {"dwp": "/bin/false", "llvm-cov": "/bin/false"}
    if clang:
        tool_paths["gcc"] = clang + "/bin/clang"
        driver = [
            "--no-default-config",
            "--target=" + _TARGET,
            "--gcc-toolchain=" + prefix,
            "--sysroot=%s/%s/sysroot" % (prefix, _TARGET),
        ]
        linker = ["--ld-path=" + tool_paths["ld"]]
        _write_module_map(ctx, [prefix + "/lib/gcc", "%s/%s/sysroot/usr/include" % (prefix, _TARGET), clang + "/lib/clang"])
    else:
        # The warning misfires inside LibTorch's headers.
        driver = ["-fno-canonical-system-headers", "-Wno-maybe-uninitialized"]
        linker = []

    ctx.file("BUILD", _BUILD.format(
        builtin = [prefix] + ([clang] if clang else []),
        compile_flags = driver + _WARNINGS,
        compiler = "clang" if clang else "gcc",
        link_flags = driver + linker + ["-Wl,--no-as-needed", "-Wl,-rpath,%s/lib" % prefix],
        module_map = repr("system.modulemap" if clang else None),
        tool_paths = tool_paths,
    ))

toolchain_repository = repository_rule(implementation = _toolchain_impl)
