load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//hooks:defs.bzl", "hookable_cc_library")
load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = [
    "//benchmarks:__pkg__",
    "//tests:__subpackages__",
])

cc_binary(
    name = "train",
    srcs = ["train.cc"],
    deps = [
        ":fashion_mnist",
        ":small_resnet",
        "//callbacks:watch",
        "//third_party:abseil",
        "//third_party:torch",
        "//tools:command_line",
    ],
)

cc_binary(
    name = "gan",
    srcs = ["gan.cc"],
    deps = [
        "//callbacks",
        "//third_party:abseil",
        "//third_party:torch",
        "//tools:command_line",
    ],
)

cc_binary(
    name = "grad_cam",
    srcs = ["grad_cam.cc"],
    deps = [
        ":fashion_mnist",
        ":small_resnet",
        "//hooks",
        "//modules/python",
        "//third_party:abseil",
        "//third_party:torch",
        "//tools:command_line",
    ],
)

cc_binary(
    name = "check_port",
    srcs = ["check_port.cc"],
    deps = [
        "//modules",
        "//modules/python",
        "//third_party:torch",
        "//tools:command_line",
    ],
)

cc_binary(
    name = "guided_backprop",
    srcs = ["guided_backprop.cc"],
    deps = [
        "//hooks",
        "//third_party:torch",
    ],
)

cc_binary(
    name = "patch_attention",
    srcs = ["patch_attention.cc"],
    deps = [
        ":attention_model",
        "//hooks",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

cc_binary(
    name = "skip_block",
    srcs = ["skip_block.cc"],
    deps = [
        "//hooks",
        "//third_party:torch",
    ],
)

cc_binary(
    name = "maml",
    srcs = ["maml.cc"],
    deps = [
        "//accessor",
        "//third_party:torch",
    ],
)

cc_binary(
    name = "lora",
    srcs = ["lora.cc"],
    deps = [
        "//accessor",
        "//hooks",
        "//third_party:torch",
    ],
)

cc_binary(
    name = "typed_chain",
    srcs = ["typed_chain.cc"],
    deps = [
        "//modules",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "fashion_mnist",
    srcs = ["fashion_mnist.cc"],
    hdrs = ["fashion_mnist.h"],
    additional_compiler_inputs = glob(["data/*.gz"]),
    deps = [
        "//third_party:torch",
        "//third_party:zlib",
    ],
)

hookable_cc_library(
    name = "attention_model",
    hdrs = ["attention_model.h"],
    deps = ["//third_party:torch"],
)

hookable_cc_library(
    name = "small_resnet",
    hdrs = ["small_resnet.h"],
    include_prefix = "torchtap",
    strip_include_prefix = "/",
    deps = ["//third_party:torch"],
)

filegroup(
    name = "data",
    srcs = glob(["data/*.gz"]),
)

cc_binary(
    name = "transformer",
    srcs = ["transformer.cc"],
    deps = [
        "//callbacks",
        "//callbacks/distributed",
        "//callbacks/distributed:join",
        "//third_party:abseil",
        "//third_party:torch",
        "//tools:command_line",
    ],
)

cc_binary(
    name = "two_ranks",
    srcs = ["two_ranks.cc"],
    deps = [
        ":gloo_group",
        "//callbacks",
        "//callbacks/distributed",
        "//third_party:abseil",
        "//third_party:torch",
        "//tools:command_line",
    ],
)

torchtap_library(
    name = "gloo_group",
    hdrs = ["gloo_group.h"],
    deps = [
        "//third_party:torch",
        "//third_party/gloo",
    ],
)
