load("//tools:moved_headers.bzl", "moved_headers")
load("//tools:rules.bzl", "torchtap_library", "torchtap_public")

package(default_visibility = ["//:callbacks_users"])

torchtap_public(
    name = "callbacks",
    deps = [
        ":core",
        "//hooks",
    ],
)

# The same API on //hooks:core, without interposition.
torchtap_public(
    name = "core",
    hdrs = ["callbacks.h"],
    deps = [
        ":callback",
        ":loop",
        ":moved_headers",  # The released include paths.
        ":torch_calls",
        ":watch",
        "//callbacks/checkpoints",
        "//callbacks/diagnosis",
        "//callbacks/recorders",
        "//callbacks/stock",
        "//hooks:core",
        "//records/formats:record_file",
        "//records/formats:tensorboard",
        "//records/page",
        "//records/stats",
    ],
)

moved_headers(name = "moved_headers")

torchtap_library(
    name = "loop",
    srcs = [
        "callback_list.cc",
        "internal/loop.cc",
        "internal/loop_delivery.cc",
        "overhead.cc",
        "resumption.cc",
        "scopes.cc",
        "trainer.cc",
    ],
    hdrs = [
        "batches.h",
        "callback_list.h",
        "internal/levels.h",
        "internal/loop.h",
        "internal/roster.h",
        "overhead.h",
        "resumption.h",
        "scopes.h",
        "trainer.h",
    ],
    deps = [
        ":callback",
        ":first_step",
        ":torch_calls",
        "//base:messages",
        "//base/libtorch",
        "//base/libtorch:loader_access",
        "//callbacks/run_record",
        "//callbacks/run_record:setup",
        "//records:series",
        "//records/stats:on_device",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "first_step",
    hdrs = ["first_step.h"],
)

torchtap_library(
    name = "watch",
    srcs = ["watch.cc"],
    hdrs = ["watch.h"],
    deps = [
        ":loop",
        ":torch_calls",
        "//base:text_table",
        "//callbacks/diagnosis",
        "//callbacks/recorders",
        "//records/formats:frame_file",
        "//records/formats:record_file",
        "//records/formats:tensorboard",
        "//records/page",
        "//third_party:abseil",
        "//third_party:c10",
    ],
)

torchtap_library(
    name = "named",
    hdrs = ["named.h"],
)

torchtap_library(
    name = "torch_calls",
    srcs = [
        "generators.cc",
        "state.cc",
        "torch_calls.cc",
    ],
    hdrs = [
        "generators.h",
        "state.h",
        "torch_calls.h",
    ],
    deps = [
        ":named",
        "//base:messages",
        "//third_party:torch",
        "//tree:eval_scope",
    ],
)

torchtap_library(
    name = "callback",
    srcs = [
        "context.cc",
        "step_account.cc",
    ],
    hdrs = [
        "callback.h",
        "context.h",
        "step_account.h",
    ],
    deps = [
        ":named",
        ":torch_calls",
        "//base:messages",
        "//base/libtorch",
        "//callbacks/run_record:metric_log",
        "//records:phase",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)
