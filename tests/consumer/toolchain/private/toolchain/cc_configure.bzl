"""What Bazel's own WORKSPACE calls."""

# buildifier: disable=unnamed-macro
def cc_configure():
    native.register_toolchains("@rules_cc//cc/private/toolchain")
