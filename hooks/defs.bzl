"""Rules that make a target's module classes hookable, with no edit to their sources.

    hookable_cc_library(name = "model", srcs = ["model.cc"], hdrs = ["model.h"], deps = [...])

They compile instrumented copies, which lie under `_hookable/<name>/` by their paths in the workspace.
"""

load("@rules_cc//cc:defs.bzl", "CcInfo", "cc_binary", "cc_common", "cc_library")

_GROUPS = ["srcs", "hdrs", "textual_hdrs"]
_CPP = ["C", "H", "c++", "cc", "cpp", "cxx", "h", "h++", "hh", "hpp", "hxx", "inc", "inl", "ipp", "tcc"]

def _path_in_workspace(ctx, file):
    path = file.short_path
    own = "../%s/" % ctx.label.workspace_name
    return path[len(own):] if path.startswith(own) else path.replace("../", "external/", 1)

def _copies_impl(ctx):
    args = ctx.actions.args().use_param_file("@%s").set_param_file_format("multiline")
    args.add_joined(ctx.attr.methods, join_with = ",", format_joined = "--methods=%s")
    copies = {}
    groups = {}
    folders = []
    for group in _GROUPS:
        for file in getattr(ctx.files, group):
            if file in copies or (group == "srcs" and file.extension not in _CPP):
                continue
            path = _path_in_workspace(ctx, file)
            copy = ctx.actions.declare_file(ctx.attr.root + "/" + path)
            copies[file] = copy
            args.add(copy, format = "--to=%s").add(file)

            # An include by the path in the workspace, or by that from a neighbour.
            folders += [copy.path[:-len(path) - 1], copy.dirname]
        groups[group] = depset([copies.get(file, file) for file in getattr(ctx.files, group)])
    if copies:
        ctx.actions.run(
            executable = ctx.executable._tool,
            arguments = [args],
            inputs = copies.keys(),
            outputs = copies.values(),
            mnemonic = "Instrument",
            progress_message = "Adding hook points for %{label}",
        )
    folders += [file.dirname for file in copies if file.dirname]
    context = cc_common.create_compilation_context(quote_includes = depset(folders))
    return [OutputGroupInfo(**groups), CcInfo(compilation_context = context)]

_copies = rule(
    implementation = _copies_impl,
    attrs = {group: attr.label_list(allow_files = True) for group in _GROUPS} | {
        "methods": attr.string_list(),
        "root": attr.string(),
        "_tool": attr.label(default = "//hooks/instrument", executable = True, cfg = "exec"),
    },
)

def _hookable(plain_rule, name, methods, attributes):
    root = "_hookable/" + name
    common = {
        key: attributes[key]
        for key in ["compatible_with", "target_compatible_with", "tags", "testonly"]
        if key in attributes
    } | {"visibility": ["//visibility:private"]}
    files = {group: attributes[group] for group in _GROUPS if attributes.get(group)}
    _copies(name = name + ".hookable", methods = methods, root = root, **(files | common))
    for group in files:
        native.filegroup(
            name = "%s.hookable_%s" % (name, group),
            srcs = [name + ".hookable"],
            output_group = group,
            **common
        )
        attributes[group] = ["%s.hookable_%s" % (name, group)]

    def among_copies(folder):
        parts = [folder] if folder.startswith("/") else [native.package_name(), folder]
        return "/".join([part for part in "/".join([root] + parts).split("/") if part not in ["", "."]])

    if attributes.get("strip_include_prefix") or attributes.get("include_prefix"):
        attributes["strip_include_prefix"] = among_copies(attributes.get("strip_include_prefix") or "")
    if type(attributes.get("includes")) == "list":
        attributes["includes"] = [among_copies(each) for each in attributes["includes"]] + attributes["includes"]
    attributes["deps"] = [name + ".hookable", Label("//hooks:instrumented")] + (attributes.get("deps") or [])
    plain_rule(name = name, **attributes)

def hookable_cc_library(name, methods = [], **kwargs):
    """A cc_library whose modules can be hooked.

    Args:
      name: The target's name.
      methods: Further methods that count as calls of their module, such as "encode".
      **kwargs: The attributes of cc_library.
    """

    # As a shared object it would put LibTorch ahead of torchtap in the link order.
    _hookable(cc_library, name, methods, {"linkstatic": True} | kwargs)

def hookable_cc_binary(name, methods = [], **kwargs):
    """A cc_binary whose modules can be hooked.

    Args:
      name: The target's name.
      methods: Further methods that count as calls of their module, such as "encode".
      **kwargs: The attributes of cc_binary.
    """
    _hookable(cc_binary, name, methods, kwargs)
