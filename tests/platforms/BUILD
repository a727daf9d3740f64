load("@rules_cc//cc:defs.bzl", "cc_test")

cc_test(
    name = "kernels_test",
    size = "small",
    srcs = ["kernels_test.cc"],
    deps = [
        "//records/stats:kernels",
        "//third_party:highway",
    ],
)
