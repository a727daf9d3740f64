load("@rules_cc//cc:defs.bzl", "cc_binary")
load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = ["//:project"])

torchtap_library(
    name = "environment",
    hdrs = ["environment.h"],
)

cc_binary(
    name = "libtorchtap_gate.so",
    srcs = ["gate.cc"],
    copts = ["-fno-exceptions"],
    linkopts = [
        "-Wl,-z,initfirst",
        "-Wl,--as-needed",
        "-ldl",
    ],
    linkshared = True,
    deps = [":environment"],
)

cc_binary(
    name = "libtorchtap_watcher.so",
    additional_linker_inputs = ["exports.lds"],
    linkopts = ["-Wl,--version-script=$(location exports.lds)"],
    linkshared = True,
    deps = [":watcher"],
)

torchtap_library(
    name = "watcher",
    srcs = [
        "flags.cc",
        "found_model.cc",
        "found_run.cc",
        "function_recorder.cc",
        "interposed.cc",
        "watcher.cc",
    ],
    hdrs = [
        "flags.h",
        "found_model.h",
        "found_run.h",
        "function_recorder.h",
        "watcher.h",
    ],
    visibility = ["//visibility:private"],
    deps = [
        ":environment",
        "//base:forks",
        "//base:messages",
        "//base:thread_number",
        "//base/libtorch",
        "//callbacks/diagnosis:rule",
        "//callbacks/loop",
        "//callbacks/loop:interposed_calls",
        "//callbacks/recorders",
        "//callbacks/watch",
        "//hooks/intercept:dispatch",
        "//hooks/intercept:interposition",
        "//hooks/intercept:operator_interceptor",
        "//records/formats:frame_file",
        "//third_party:abseil",
        "//third_party:torch",
        "//tree:operator_path",
    ],
    alwayslink = True,
)
