load("@rules_cc//cc:defs.bzl", "cc_test")
load("//hooks:defs.bzl", "hookable_cc_library")
load("//tools:rules.bzl", "torchtap_test")

package(default_testonly = True)

hookable_cc_library(
    name = "base",
    hdrs = ["include/zoo/base.h"],
    includes = ["include"],
    deps = ["//third_party:torch"],
)

hookable_cc_library(
    name = "models",
    srcs = select({"//conditions:default": ["models.cc"]}),
    hdrs = ["models.h"],
    copts = ["-O0"],
    methods = ["encode"],
    deps = [
        ":base",
        "//third_party:torch",
    ],
)

torchtap_test(
    name = "models_test",
    deps = [
        ":models",
        "//hooks",
    ],
)

cc_test(
    name = "rewrite_test",
    size = "small",
    srcs = ["rewrite_test.cc"],
    data = ["models.h"],
    tags = ["sanitize"],
    deps = [
        "//tests/fuzz:sources",
        "//third_party:gtest",
    ],
)
