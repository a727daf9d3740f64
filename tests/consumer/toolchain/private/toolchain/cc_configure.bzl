"""A toolchain with the system's gcc, in place of the one that rules_cc detects."""

# buildifier: disable=unnamed-macro
def cc_configure():
    native.register_toolchains("@rules_cc//cc/private/toolchain")

def _config_impl(ctx):
    tools = ["ar", "cpp", "gcc", "gcov", "ld", "nm", "objcopy", "objdump", "strip"]

    # buildifier: disable=native-cc-common
    return cc_common.create_cc_toolchain_config_info(
        ctx = ctx,
        compiler = "gcc",
        cxx_builtin_include_directories = ["/usr"],
        target_cpu = "k8",
        target_libc = "local",
        target_system_name = "local",
        tool_paths = [struct(type_name = "tool_path", name = each, path = "/usr/bin/" + each) for each in tools],
        toolchain_identifier = "system",
    )

config = rule(implementation = _config_impl)
