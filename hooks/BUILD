load("//tools:rules.bzl", "torchtap_library")

package(default_visibility = [
    "//accessor:__subpackages__",
    "//callbacks:__subpackages__",
    "//modules:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__pkg__",
])

# Hooks, with stock layers intercepted by symbol interposition. Needs ELF and a shared LibTorch.
torchtap_library(
    name = "hooks",
    visibility = ["//visibility:public"],
    deps = [
        ":core",
        ":interposition",
    ],
)

# The same API without interposition: stock layers need tt::Hooked<T>.
torchtap_library(
    name = "core",
    hdrs = [
        "hooks.h",
        "state_manager.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":hook_point",
        ":model_hook",
        ":ready_made",
        ":register",
        ":selection",
    ],
)

torchtap_library(
    name = "interposition",
    srcs = [
        "internal/interpose.cc",
        "internal/norm_layers.cc",
        "internal/stock_layers.cc",
    ],
    hdrs = ["internal/interpose.h"],
    linkopts = ["-ldl"],
    deps = [
        ":dispatch",
        ":hook_point",
        ":hookable",
        ":table",
        "//third_party:torch",
    ],
    alwayslink = True,
)

torchtap_library(
    name = "hook_point",
    srcs = ["internal/sequential.cc"],
    hdrs = [
        "hook_point.h",
        "hooked.h",
        "internal/boxed_types.h",
        "internal/sequential.h",
        "stock_fields.h",
    ],
    deps = [
        ":dispatch",
        ":hookable",
        ":module_access",
        ":selection",
        ":table",
        "//third_party:abseil",
        "//third_party:torch",
    ],
    alwayslink = True,
)

torchtap_library(
    name = "ready_made",
    srcs = [
        "activation_cache.cc",
        "ready_made.cc",
    ],
    hdrs = [
        "activation_cache.h",
        "ready_made.h",
    ],
    deps = [
        ":messages",
        ":register",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "model_hook",
    srcs = ["model_hook.cc"],
    hdrs = ["model_hook.h"],
    deps = [
        ":messages",
        ":register",
        ":table",
    ],
)

torchtap_library(
    name = "register",
    srcs = [
        "hook_handle.cc",
        "register.cc",
    ],
    hdrs = [
        "hook_handle.h",
        "register.h",
    ],
    deps = [
        ":dispatch",
        ":hookable",
        ":selection",
        ":table",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "dispatch",
    srcs = [
        "call.cc",
        "internal/backward.cc",
        "internal/dispatch.cc",
        "internal/frame.cc",
    ],
    hdrs = [
        "call.h",
        "internal/backward.h",
        "internal/dispatch.h",
        "internal/frame.h",
        "tensor_fields.h",
    ],
    deps = [
        ":gradient_tap",
        ":module_access",
        ":table",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "gradient_tap",
    srcs = ["internal/gradient_tap.cc"],
    hdrs = ["internal/gradient_tap.h"],
    deps = [
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "table",
    srcs = [
        "internal/reclaim.cc",
        "internal/table.cc",
    ],
    hdrs = [
        "internal/hook.h",
        "internal/reclaim.h",
        "internal/table.h",
    ],
    deps = [
        ":module_access",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "selection",
    srcs = [
        "internal/snapshot.cc",
        "resolve.cc",
        "selection.cc",
    ],
    hdrs = [
        "internal/snapshot.h",
        "resolve.h",
        "selection.h",
    ],
    deps = [
        ":hookable",
        ":messages",
        ":module_access",
        ":path",
        ":sheet",
        "//third_party:abseil",
        "//third_party:re2",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "sheet",
    srcs = [
        "internal/sheet_parser.cc",
        "module_tree.cc",
        "sheet.cc",
    ],
    hdrs = [
        "module_tree.h",
        "sheet.h",
    ],
    deps = [
        ":hookable",
        ":messages",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "path",
    srcs = ["path.cc"],
    hdrs = ["path.h"],
    deps = [
        ":messages",
        "//third_party:abseil",
    ],
)

torchtap_library(
    name = "hookable",
    srcs = ["internal/hookable.cc"],
    hdrs = ["internal/hookable.h"],
    deps = [
        ":module_access",
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "module_access",
    srcs = ["internal/module_access.cc"],
    hdrs = [
        "internal/module_access.h",
        "internal/private_member.h",
    ],
    deps = [
        "//third_party:abseil",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "eval_scope",
    hdrs = ["internal/eval_scope.h"],
    deps = [
        ":selection",
        "//third_party:torch",
    ],
)

torchtap_library(
    name = "messages",
    srcs = [
        "internal/messages.cc",
        "internal/text_table.cc",
    ],
    hdrs = [
        "internal/messages.h",
        "internal/scanner.h",
        "internal/text_table.h",
    ],
    deps = [
        "//third_party:abseil",
        "//third_party:torch",
    ],
)
