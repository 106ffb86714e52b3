//! Where the labels of a program's threads are.

use profiler_common::thread_labels::CUSTOM;

use super::*;

/// It prints where its own variable is.
const PROGRAM: &str = r#"#include <stdio.h>
    _Alignas(ALIGNMENT) __thread char before[3] = {1};
    __thread void *custom_labels_current_set;
    __thread char after[5];
    int custom_labels_abi_version = VERSION;
    int main(void) {
        printf("%td", (char *)&custom_labels_current_set - (char *)__builtin_thread_pointer());
    }"#;

#[test]
fn the_variable_is_where_the_running_program_has_it() {
    let build = Build::new("");
    let mut inspector = Inspector::new(None);
    assert_eq!(inspector.labels(&build.source("program")).unwrap(), None);
    fs::write(build.path("a.c"), PROGRAM).unwrap();
    let mut layout = |flags: &str| {
        let offset = build.run(&format!("rm program; cc {flags} -o program a.c; ./program"));
        let layout = inspector.labels(&build.source("program")).unwrap();
        let found = layout.map(|layout| (layout.kind, layout.thread_offset));
        (found, offset.parse().unwrap())
    };
    for flags in ["1 -s -rdynamic", "64 -no-pie", "4096", "16 -static"] {
        let (found, offset) = layout(&format!("-DVERSION=1 -DALIGNMENT={flags}"));
        assert_eq!(found, Some((CUSTOM, offset)), "{flags}");
    }
    assert_eq!(layout("-DVERSION=2 -DALIGNMENT=1").0, None);
}
