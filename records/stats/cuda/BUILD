load("//tools:rules.bzl", "torchtap_library", "torchtap_text")

package(default_visibility = ["//:records_users"])

# Depending on it is all that it takes. It needs LibTorch 2.11 or later.
torchtap_library(
    name = "cuda",
    srcs = ["driver.cc"],
    linkopts = ["-ldl"],
    visibility = ["//visibility:public"],
    deps = [
        ":compile",
        ":fused",
        "//third_party:nvrtc",
        "//third_party:torch",
    ],
    alwayslink = True,
)

torchtap_library(
    name = "compile",
    srcs = ["compile.cc"],
    hdrs = ["compile.h"],
    deps = [
        ":kernel_text",
        "//third_party:c10",
        "//third_party:nvrtc",
    ],
)

torchtap_text(
    name = "kernel_text",
    srcs = ["kernel.h"],
)

torchtap_library(
    name = "fused",
    srcs = ["fused.cc"],
    hdrs = [
        "fused.h",
        "kernel.h",
    ],
    deps = [
        "//records/stats:on_device",
        "//third_party:torch",
    ],
)
