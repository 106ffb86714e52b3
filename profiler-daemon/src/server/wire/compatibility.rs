//! Fails on a change to `profiler.proto` that would break a client.
//!
//! The API is spelled as facts, one a line, and each line of `frozen.txt` must still be one of them.
//! With `FREEZE_API=1` the new ones are appended. Nothing here changes or removes a line.

use std::fs::OpenOptions;
use std::io::Write;

use prost::Message;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto,
    FileDescriptorSet, MethodDescriptorProto, OneofDescriptorProto, ServiceDescriptorProto,
};

const FROZEN: &str = include_str!("../../../../proto/profiler/v1/frozen.txt");
const FROZEN_PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../proto/profiler/v1/frozen.txt"
);

fn compiled() -> FileDescriptorProto {
    let mut files = FileDescriptorSet::decode(super::DESCRIPTORS).unwrap().file;
    // It comes after those that it imports.
    files.pop().unwrap()
}

fn facts(file: &FileDescriptorProto) -> Vec<String> {
    let mut facts = vec![format!("package {} in {}", file.package(), file.name())];
    facts.extend(file.service.iter().flat_map(of_service));
    facts.extend(file.message_type.iter().flat_map(|it| of_message("", it)));
    facts.extend(file.enum_type.iter().flat_map(|it| of_enum("", it)));
    let own = format!(" .{}.", file.package());
    facts.iter().map(|fact| fact.replace(&own, " ")).collect()
}

fn of_service(service: &ServiceDescriptorProto) -> Vec<String> {
    let (name, many) = (
        service.name(),
        |is_stream| if is_stream { "stream " } else { "" },
    );
    let methods = service.method.iter().map(|method| {
        let (asks, answers) = (
            many(method.client_streaming()),
            many(method.server_streaming()),
        );
        let (request, response) = (method.input_type(), method.output_type());
        format!(
            "rpc {name}.{}: {asks}{request} returns {answers}{response}",
            method.name()
        )
    });
    [format!("service {name}")]
        .into_iter()
        .chain(methods)
        .collect()
}

fn of_message(outer: &str, message: &DescriptorProto) -> Vec<String> {
    let name = format!("{outer}{}", message.name());
    let is_map = message.options.as_ref().is_some_and(|it| it.map_entry());
    let mut facts = vec![format!("{} {name}", if is_map { "map" } else { "message" })];
    let inner = format!("{name}.");
    for field in &message.field {
        let many = if field.label() == Label::Repeated {
            "repeated "
        } else {
            ""
        };
        let kind = match field.type_name() {
            "" => field.r#type().as_str_name()["TYPE_".len()..].to_lowercase(),
            named => named.to_owned(),
        };
        let mut fact = format!(
            "field {inner}{} = {}: {many}{kind}",
            field.name(),
            field.number()
        );
        // An `optional` field is a oneof of its own.
        if let Some(at) = field.oneof_index {
            fact += &format!(", in the oneof {}", message.oneof_decl[at as usize].name());
        }
        if field.json_name() != field.name() {
            fact += &format!(", in JSON {}", field.json_name());
        }
        facts.push(fact);
    }
    facts.extend(
        message
            .nested_type
            .iter()
            .flat_map(|it| of_message(&inner, it)),
    );
    facts.extend(message.enum_type.iter().flat_map(|it| of_enum(&inner, it)));
    facts
}

fn of_enum(outer: &str, kind: &EnumDescriptorProto) -> Vec<String> {
    let name = format!("{outer}{}", kind.name());
    let values =
        (kind.value.iter()).map(|it| format!("value {name}.{} = {}", it.name(), it.number()));
    [format!("enum {name}")].into_iter().chain(values).collect()
}

/// The frozen lines that no longer hold.
fn broken(file: &FileDescriptorProto) -> Vec<&'static str> {
    let facts = facts(file);
    (FROZEN
        .lines()
        .filter(|line| !facts.iter().any(|fact| fact == line)))
    .collect()
}

#[test]
fn the_api_keeps_all_that_is_frozen() {
    let file = compiled();
    let broken = broken(&file).join("\n");
    assert!(
        broken.is_empty(),
        "clients rely on these, so add beside them:\n{broken}"
    );
    if std::env::var_os("FREEZE_API").is_some() {
        let mut facts = facts(&file);
        facts.retain(|fact| !FROZEN.lines().any(|line| line == fact));
        let mut frozen = OpenOptions::new().append(true).open(FROZEN_PATH).unwrap();
        facts
            .iter()
            .for_each(|fact| writeln!(frozen, "{fact}").unwrap());
    }
}

fn message<'a>(file: &'a mut FileDescriptorProto, name: &str) -> &'a mut DescriptorProto {
    (file.message_type.iter_mut().find(|it| it.name() == name)).unwrap()
}

/// `Selection.since`.
fn since(file: &mut FileDescriptorProto) -> &mut FieldDescriptorProto {
    &mut message(file, "Selection").field[0]
}

/// `HotStacks`.
fn call(file: &mut FileDescriptorProto) -> &mut MethodDescriptorProto {
    &mut file.service[0].method[0]
}

#[test]
fn each_kind_of_break_is_found() {
    type Change = fn(&mut FileDescriptorProto);
    fn other() -> Option<String> {
        Some("other".to_owned())
    }
    let changes: &[(&str, Change)] = &[
        ("package ", |f| f.package = other()),
        ("service Profiler", |f| f.service.clear()),
        ("service Profiler", |f| f.service[0].name = other()),
        ("rpc Profiler.HotStacks", |f| {
            drop(f.service[0].method.remove(0))
        }),
        ("rpc Profiler.HotStacks", |f| call(f).name = other()),
        ("rpc Profiler.HotStacks", |f| call(f).input_type = other()),
        ("rpc Profiler.HotStacks", |f| call(f).output_type = other()),
        ("rpc Profiler.HotStacks", |f| {
            call(f).client_streaming = Some(true)
        }),
        ("rpc Profiler.HotStacks", |f| {
            call(f).server_streaming = Some(true)
        }),
        ("message StatusRequest", |f| {
            f.message_type.retain(|it| it.name() != "StatusRequest")
        }),
        ("message StatusRequest", |f| {
            message(f, "StatusRequest").name = other()
        }),
        ("field Selection.since", |f| {
            drop(message(f, "Selection").field.remove(0))
        }),
        ("field Selection.since", |f| since(f).name = other()),
        ("field Selection.since", |f| since(f).json_name = other()),
        ("field Selection.since", |f| since(f).number = Some(99)),
        ("field Selection.since", |f| since(f).set_type(Type::Bytes)),
        ("field Selection.since", |f| {
            since(f).set_label(Label::Repeated)
        }),
        ("field Selection.since", |f| {
            message(f, "Selection")
                .oneof_decl
                .push(OneofDescriptorProto::default());
            since(f).oneof_index = Some(0);
        }),
        ("field Summary.range", |f| {
            message(f, "Summary").field[0].type_name = other()
        }),
        ("field Ledger.LostEntry.value", |f| {
            message(f, "Ledger").nested_type[0].field[1].set_type(Type::Double)
        }),
        ("enum Sort", |f| f.enum_type[0].name = other()),
        ("value Sort.SORT_SELF", |f| {
            drop(f.enum_type[0].value.remove(1))
        }),
        ("value Sort.SORT_SELF", |f| {
            f.enum_type[0].value[1].name = other()
        }),
        ("value Sort.SORT_SELF", |f| {
            f.enum_type[0].value[1].number = Some(99)
        }),
    ];
    for (at, (expected, change)) in changes.iter().enumerate() {
        let mut file = compiled();
        change(&mut file);
        let broken = broken(&file);
        assert!(
            broken.iter().any(|line| line.starts_with(expected)),
            "change {at}: {broken:?}"
        );
    }
}

#[test]
fn additions_are_no_break() {
    let mut file = compiled();
    let before = facts(&file).len();
    file.service.insert(0, Default::default());
    file.service[1].method.insert(0, Default::default());
    file.message_type.insert(0, Default::default());
    message(&mut file, "Selection")
        .field
        .insert(0, Default::default());
    file.enum_type[0].value.insert(0, Default::default());
    assert_eq!((facts(&file).len(), broken(&file)), (before + 5, vec![]));
}
