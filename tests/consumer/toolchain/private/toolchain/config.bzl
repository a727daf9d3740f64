"""A toolchain with the system's gcc, in place of the one that rules_cc detects."""

load("//cc:defs.bzl", "cc_common")

def _config_impl(ctx):
    tools = {each: "/usr/bin/" + each for each in ["ar", "cpp", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]}
    tools["gcc"] = "driver"
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        compiler = "gcc",
        cxx_builtin_include_directories = ["/usr"],
        target_cpu = "k8",
        target_libc = "local",
        target_system_name = "local",
        tool_paths = [struct(type_name = "tool_path", name = name, path = path) for name, path in tools.items()],
        toolchain_identifier = "system",
    )

config = rule(implementation = _config_impl)
