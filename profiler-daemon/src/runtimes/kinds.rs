//! Tells from a stored frame what kind of code it is, so that this holds for any history.

use profiler_common::Place;

use super::list::RUNTIMES;
use crate::profile::{CodeKind, CodeOwner, Frame, FrameKind, Language, Line, Module};

/// The C and C++ runtimes, and the loader.
const SYSTEM_LIBRARIES: [&str; 10] = [
    "[vdso]",
    "ld-linux",
    "ld-musl",
    "libc.so",
    "libc-2.",
    "libc++",
    "libgcc_s",
    "libm.so",
    "libpthread",
    "libstdc++",
];

/// How the functions start that C, C++ and Rust link into a program.
const STANDARD_FUNCTIONS: [&str; 6] = [
    "__libc_",
    "__gnu_cxx::",
    "__rust",
    "std::",
    "core::",
    "alloc::",
];
/// Where their source is, and where that of other code is which a program takes in.
const STANDARD_FOLDERS: [&str; 3] = ["/rustc/", "/include/c++/", "/bits/"];
const LIBRARY_FOLDERS: [&str; 4] = [
    "cargo/registry/",
    "cargo/git/",
    "/usr/include/",
    "/rust/deps/",
];

/// The kind of one of a frame's functions. A marker, such as `[truncated]`, has none.
pub fn classify(frame: &Frame, line: &Line) -> Option<CodeKind> {
    let module = frame.module.as_deref();
    let (path, name) = module.map_or(("", ""), |it| (&*it.path, it.base_name()));
    let native = || {
        let (function, file) = (line.function.trim_start_matches('<'), &*line.file);
        let owner = if SYSTEM_LIBRARIES.iter().any(|it| name.starts_with(it))
            || ["_start", "_start_c"].contains(&function)
            || STANDARD_FUNCTIONS.iter().any(|it| function.starts_with(it))
            || STANDARD_FOLDERS.iter().any(|it| file.contains(it))
        {
            CodeOwner::Runtime
        } else if name.ends_with(".so")
            || name.contains(".so.")
            || path == Module::SOME_LIBRARY
            || LIBRARY_FOLDERS.iter().any(|it| file.contains(it))
        {
            CodeOwner::Library
        } else {
            CodeOwner::Application
        };
        CodeKind::new(Language::NATIVE, owner)
    };
    match frame.kind {
        FrameKind::Marker => None,
        FrameKind::Kernel => Some(CodeKind::new(Language::KERNEL, CodeOwner::Runtime)),
        FrameKind::User => {
            let of_runtime = RUNTIMES.iter().find_map(|it| (it.classify)(path, line));
            Some(of_runtime.unwrap_or_else(native))
        }
    }
}

/// Whether a frame only stands in for the runtime's frame that it calls, as an interpreter's
/// trampolines for perf do. Stacks leave it out, or they would have each function twice.
pub fn is_trampoline<'a>(caller: impl FnOnce() -> &'a Frame, callee: Place) -> bool {
    let is_generated = |frame: &Frame| {
        classify(frame, &frame.lines[0]).is_some_and(|it| it.language == Language::GENERATED)
    };
    callee.is_interpreted() && is_generated(caller())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn each_function_has_a_language_and_an_owner() {
        for (module, function, file, expected) in [
            ("/opt/shop/shop", "main", "", "native application"),
            (
                "/opt/shop/shop",
                "<alloc::vec::Vec<T>>::push",
                "",
                "native runtime",
            ),
            (
                "/opt/shop/shop",
                "de::parse",
                "/root/.cargo/registry/src/a/de.rs",
                "native library",
            ),
            ("/usr/lib/libssl.so.3", "SSL_read", "", "native library"),
            ("/usr/lib/libc.so.6", "malloc", "", "native runtime"),
            ("/usr/bin/python3.11", "PyObject_Call", "", "native runtime"),
            ("/usr/sbin/php-fpm8.2", "execute_ex", "", "native runtime"),
            ("/usr/bin/ruby3.1", "main", "", "native runtime"),
            // These only look like a runtime or a library.
            ("/bin/python-lsp", "main", "", "native application"),
            ("/bin/phpspy", "main", "", "native application"),
            ("/bin/rubyfmt", "main", "", "native application"),
            (
                "/bin/acme.solver",
                "_start_element",
                "",
                "native application",
            ),
            ("/lib/libc-client.so", "f", "", "native library"),
            (
                "/jdk/lib/server/libjvm.so",
                "JVM_Sleep",
                "",
                "native runtime",
            ),
            (
                "[python]",
                "total",
                "/srv/shop/cart.py",
                "python application",
            ),
            (
                "[python]",
                "get",
                "/usr/lib/python3/dist-packages/flask/app.py",
                "python library",
            ),
            (
                "[python]",
                "loads",
                "/usr/lib/python3.11/json/__init__.py",
                "python runtime",
            ),
            (
                "[java]",
                "com.shop.Cart.total",
                "Cart.java",
                "java application",
            ),
            (
                "[java]",
                "org.apache.catalina.Valve.invoke",
                "",
                "java library",
            ),
            ("[php]", "f", "/srv/shop/Cart.php", "php application"),
            ("[php]", "f", "/srv/shop/vendor/a/B.php", "php library"),
            ("[php]", "f", "", "php runtime"),
            ("[ruby]", "f", "/srv/shop/cart.rb", "ruby application"),
            (
                "[ruby]",
                "f",
                "/usr/lib/ruby/gems/3.1.0/gems/a/b.rb",
                "ruby library",
            ),
            ("[ruby]", "f", "/usr/lib/ruby/3.1.0/set.rb", "ruby runtime"),
            ("[perl]", "f", "/srv/shop/lib/Cart.pm", "perl application"),
            (
                "[perl]",
                "f",
                "/srv/shop/local/lib/perl5/A.pm",
                "perl library",
            ),
            (
                "[perl]",
                "f",
                "/usr/local/lib/perl5/5.40.0/Carp.pm",
                "perl runtime",
            ),
            (
                "[perl]",
                "f",
                "/usr/share/perl/5.36/Carp.pm",
                "perl runtime",
            ),
            ("[java]", "java.util.HashMap.get", "", "java runtime"),
            ("[java]", "[vtable chunks]", "", "java runtime"),
            (
                "/opt/shop",
                "main.total",
                "/src/shop/cart.go",
                "go application",
            ),
            (
                "/opt/shop",
                "github.com/a/b.C",
                "/go/pkg/mod/github.com/a/b@v1.0.0/c.go",
                "go library",
            ),
            (
                "/opt/shop",
                "github.com/a/shop.C",
                "github.com/a/shop/c.go",
                "go application",
            ),
            (
                "/opt/shop",
                "net/http.(*conn).serve",
                "/usr/lib/go/src/net/http/server.go",
                "go runtime",
            ),
            (
                "/opt/shop",
                "runtime.memmove",
                "runtime/memmove_amd64.s",
                "go runtime",
            ),
            (
                "/opt/shop",
                "shop/cart.Total",
                "/src/shop/cart/cart.go",
                "go application",
            ),
            (
                "[javascript]",
                "total",
                "/app/cart.js",
                "javascript application",
            ),
            (
                "[javascript]",
                "get",
                "/app/node_modules/a/b.js",
                "javascript library",
            ),
            ("[javascript]", "emit", "node:events", "javascript runtime"),
            (
                "[dotnet]",
                "Store.Cart.Total",
                "/src/Cart.cs",
                "dotnet application",
            ),
            (
                "/app/Npgsql.dll",
                "Npgsql.NpgsqlCommand.Prepare",
                "",
                "dotnet library",
            ),
            ("/app/single", "System.String.Concat", "", "dotnet runtime"),
            ("[dotnet]", "[stub]", "", "dotnet runtime"),
            ("/app/libclrjit.so", "jitStartup", "", "native runtime"),
            ("/usr/bin/node", "uv_run", "", "native runtime"),
            (
                "[jit]",
                "get",
                "/app/node_modules/express/index.js",
                "generated library",
            ),
        ] {
            let (path, build_id) = (module.into(), Arc::default());
            let frame = Frame {
                kind: FrameKind::User,
                module: Some(Module { path, build_id }.into()),
                ..Frame::marker(function)
            };
            let line = Line {
                file: file.into(),
                ..Line::function(function)
            };
            let kind = classify(&frame, &line).unwrap();
            assert_eq!(
                format!("{} {}", kind.language.0, kind.owner.name()),
                expected
            );
        }
        let marker = Frame::truncated();
        assert_eq!(classify(&marker, &marker.lines[0]), None);
    }
}
