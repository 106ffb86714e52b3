//! Turns a window into export requests. Each stands alone, with a dictionary whose tables all
//! start with their zero value.

use std::hash::Hash;

use indexmap::{IndexMap, IndexSet};
pub use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesServiceRequest as Export, ExportProfilesServiceResponse as Reply,
};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::profiles::v1development as wire;
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;

use crate::fleet::parts;
use crate::fleet::push::StoredWindow;
use crate::profile::{Frame, FrameId, Labels, Language, Module, Profile, Sample, StackId};
use crate::runtimes::classify;

/// A URL that ends in this takes HTTP.
pub const HTTP_PATH: &str = "/v1development/profiles";
/// gRPC servers take 4 MiB unless told otherwise.
const MAX_REQUEST_BYTES: usize = 3 << 20;
/// Frames hold offsets, so every file is said to be mapped whole at address 0.
const MAPPING_SIZE: u64 = 1 << 40;

/// Labels that go on samples, with their names in OpenTelemetry.
const OF_SAMPLES: [(&str, &str); 9] = [
    ("build_id", "process.executable.build_id.gnu"),
    ("cgroup", "process.linux.cgroup"),
    ("comm", "process.executable.name"),
    ("exe", "process.executable.path"),
    ("pid", "process.pid"),
    ("thread", "thread.name"),
    ("tid", "thread.id"),
    ("uid", "process.real_user.id"),
    ("unit", "systemd.unit"),
];
const NUMBERS: [&str; 3] = ["pid", "tid", "uid"];
/// All other labels describe the resource, and these are renamed.
const OF_RESOURCES: [(&str, &str); 7] = [
    ("container", "k8s.container.name"),
    ("container_id", "container.id"),
    ("image", "container.image.name"),
    ("namespace", "k8s.namespace.name"),
    ("node", "host.name"),
    ("pod", "k8s.pod.name"),
    ("service", "service.name"),
];

pub fn requests(window: &StoredWindow) -> Vec<Option<Export>> {
    let mut profiles = 0;
    parts::split(&window.profile.samples, &mut |samples| {
        let export = export(window, samples, profiles);
        (export.encoded_len() <= MAX_REQUEST_BYTES).then(|| {
            profiles += export.resource_profiles.len();
            export
        })
    })
}

/// Its profiles are numbered from `first`.
fn export(window: &StoredWindow, samples: &[Sample], first: usize) -> Export {
    let profile = &window.profile;
    let is_cpu = profile.header.event.is_cpu_clock();
    let mut dictionary = Dictionary::new(profile);
    let mut resources = IndexMap::<Labels, Vec<wire::Sample>>::new();
    let mut described = vec![None; profile.labels.len()];
    for sample in samples {
        let (resource, attributes) = described[sample.labels.0 as usize].get_or_insert_with(|| {
            let labels = profile.labels(sample.labels);
            let entry = resources.entry(resource_labels(labels));
            let index = entry.index();
            entry.or_default();
            (index, dictionary.sample_attributes(labels))
        });
        resources[*resource].push(wire::Sample {
            stack_index: dictionary.stack(sample.stack),
            attribute_indices: attributes.clone(),
            values: vec![signed(if is_cpu { sample.count } else { sample.value })],
            ..Default::default()
        });
    }
    let header = &profile.header;
    let name = parts::type_name(&header.event);
    let period_type = (&*name, header.event.unit());
    // Samples, with a period of CPU time, are what receivers know as a CPU profile.
    let sample_type = if is_cpu {
        ("samples", "count")
    } else {
        period_type
    };
    let template = wire::Profile {
        sample_type: Some(dictionary.value_type(sample_type)),
        period_type: Some(dictionary.value_type(period_type)),
        period: signed(header.period),
        time_unix_nano: header.start.as_nanosecond().try_into().unwrap_or_default(),
        duration_nano: header.duration.as_nanos().try_into().unwrap_or(u64::MAX),
        ..Default::default()
    };
    let resources = (first..).zip(resources).map(|(number, (labels, samples))| {
        let profile = wire::Profile {
            samples,
            profile_id: parts::id(window, number).into(),
            ..template.clone()
        };
        resource_profiles(&labels, profile)
    });
    Export {
        resource_profiles: resources.collect(),
        dictionary: Some(dictionary.finish()),
    }
}

fn resource_labels(labels: &Labels) -> Labels {
    let own = OF_RESOURCES.map(|(key, name)| (name, labels.get(key)));
    let is_known = |key: &str| (OF_SAMPLES.iter().chain(&OF_RESOURCES)).any(|pair| pair.0 == key);
    let others = labels.iter().map(|(key, value)| (&**key, &**value));
    (own.into_iter()
        .chain(others.filter(|(key, _)| !is_known(key))))
    .collect()
}

fn resource_profiles(labels: &Labels, profile: wire::Profile) -> wire::ResourceProfiles {
    let attributes = labels.iter().map(|(key, value)| KeyValue {
        key: key.to_string(),
        value: Some(Attribute::Text(value).into()),
        ..Default::default()
    });
    let scope = InstrumentationScope {
        name: "profiler".to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Default::default()
    };
    wire::ResourceProfiles {
        resource: Some(Resource {
            attributes: attributes.collect(),
            ..Default::default()
        }),
        scope_profiles: vec![wire::ScopeProfiles {
            scope: Some(scope),
            profiles: vec![profile],
            ..Default::default()
        }],
        ..Default::default()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Attribute<'a> {
    Text(&'a str),
    Number(i64),
}

impl From<Attribute<'_>> for AnyValue {
    fn from(attribute: Attribute) -> Self {
        let value = Some(match attribute {
            Attribute::Text(text) => Value::StringValue(text.to_owned()),
            Attribute::Number(number) => Value::IntValue(number),
        });
        Self { value }
    }
}

/// The entries of one of the dictionary's tables, each under what it was made from.
struct DictionaryTable<K, V>(IndexMap<K, V>);

impl<K: Hash + Eq, V: Default> DictionaryTable<K, V> {
    fn get(&self, key: &K) -> Option<i32> {
        self.0.get_index_of(key).map(|index| index as i32 + 1)
    }

    fn put(&mut self, key: K, entry: V) -> i32 {
        self.0.insert_full(key, entry).0 as i32 + 1
    }

    fn finish(self) -> Vec<V> {
        Vec::from_iter(std::iter::once(V::default()).chain(self.0.into_values()))
    }
}

struct Dictionary<'a> {
    profile: &'a Profile,
    strings: IndexSet<&'a str>,
    attributes: DictionaryTable<(i32, Attribute<'a>), wire::KeyValueAndUnit>,
    mappings: DictionaryTable<&'a Module, wire::Mapping>,
    functions: DictionaryTable<(i32, i32), wire::Function>,
    locations: DictionaryTable<FrameId, wire::Location>,
    stacks: DictionaryTable<StackId, wire::Stack>,
}

impl<'a> Dictionary<'a> {
    fn new(profile: &'a Profile) -> Self {
        Self {
            profile,
            strings: [""].into(),
            attributes: DictionaryTable(IndexMap::new()),
            mappings: DictionaryTable(IndexMap::new()),
            functions: DictionaryTable(IndexMap::new()),
            locations: DictionaryTable(IndexMap::new()),
            stacks: DictionaryTable(IndexMap::new()),
        }
    }

    fn text(&mut self, text: &'a str) -> i32 {
        self.strings.insert_full(text).0 as i32
    }

    fn value_type(&mut self, (name, unit): (&'a str, &'a str)) -> wire::ValueType {
        wire::ValueType {
            type_strindex: self.text(name),
            unit_strindex: self.text(unit),
        }
    }

    /// Nothing for an empty text.
    fn attribute(&mut self, key: &'a str, value: Attribute<'a>) -> Option<i32> {
        (value != Attribute::Text("")).then(|| {
            let entry = wire::KeyValueAndUnit {
                key_strindex: self.text(key),
                value: Some(value.into()),
                unit_strindex: 0,
            };
            self.attributes.put((entry.key_strindex, value), entry)
        })
    }

    fn sample_attributes(&mut self, labels: &'a Labels) -> Vec<i32> {
        let attribute = |(key, name)| {
            let text = labels.get(key);
            let number = text.parse().ok().filter(|_| NUMBERS.contains(&key));
            let value = number.map_or(Attribute::Text(text), Attribute::Number);
            self.attribute(name, value)
        };
        OF_SAMPLES.into_iter().filter_map(attribute).collect()
    }

    fn stack(&mut self, id: StackId) -> i32 {
        self.stacks.get(&id).unwrap_or_else(|| {
            let leaf_first = self.profile.stacks[id.0 as usize].iter().rev();
            let location_indices = leaf_first.map(|&frame| self.location(frame)).collect();
            self.stacks.put(id, wire::Stack { location_indices })
        })
    }

    fn location(&mut self, id: FrameId) -> i32 {
        if let Some(known) = self.locations.get(&id) {
            return known;
        }
        let frame = self.profile.frame(id);
        let kind = Attribute::Text(frame_type(frame));
        let lines = frame.lines.iter().rev().map(|line| wire::Line {
            function_index: self.function(&line.function, &line.file),
            line: line.line.into(),
            column: 0,
        });
        let is_mapped = frame.offset < MAPPING_SIZE;
        let location = wire::Location {
            lines: lines.collect(),
            mapping_index: frame.module.as_ref().map_or(0, |it| self.mapping(it)),
            address: if is_mapped { frame.offset } else { 0 },
            attribute_indices: Vec::from_iter(self.attribute("profile.frame.type", kind)),
        };
        self.locations.put(id, location)
    }

    fn function(&mut self, name: &'a str, file: &'a str) -> i32 {
        let function = wire::Function {
            name_strindex: self.text(name),
            filename_strindex: self.text(file),
            ..Default::default()
        };
        let key = (function.name_strindex, function.filename_strindex);
        self.functions.put(key, function)
    }

    fn mapping(&mut self, module: &'a Module) -> i32 {
        self.mappings.get(&module).unwrap_or_else(|| {
            let build_id = Attribute::Text(&module.build_id);
            let build_id = self.attribute("process.executable.build_id.gnu", build_id);
            let mapping = wire::Mapping {
                memory_limit: MAPPING_SIZE,
                filename_strindex: self.text(&module.path),
                attribute_indices: Vec::from_iter(build_id),
                ..Default::default()
            };
            self.mappings.put(module, mapping)
        })
    }

    fn finish(self) -> wire::ProfilesDictionary {
        wire::ProfilesDictionary {
            mapping_table: self.mappings.finish(),
            location_table: self.locations.finish(),
            function_table: self.functions.finish(),
            link_table: vec![wire::Link::default()],
            string_table: self.strings.into_iter().map(str::to_owned).collect(),
            attribute_table: self.attributes.finish(),
            stack_table: self.stacks.finish(),
        }
    }
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// The value of `profile.frame.type` in OpenTelemetry's conventions. A marker has none.
fn frame_type(frame: &Frame) -> &'static str {
    let kind = frame.lines.first().and_then(|line| classify(frame, line));
    match kind.map(|kind| kind.language) {
        None => "",
        Some(Language("python")) => "cpython",
        Some(Language("java")) => "jvm",
        Some(Language("javascript")) => "v8js",
        Some(Language::GENERATED) => "native",
        Some(Language(same)) => same,
    }
}

#[test]
fn a_frame_has_the_type_of_its_runtime() {
    use crate::query::synthetic::frame;

    let of = |path: &str| {
        let module = Module::named(path);
        frame_type(&Frame {
            module: Some(module.into()),
            ..Frame::clone(&frame("f"))
        })
    };
    assert_eq!(
        [
            "[python]",
            "[java]",
            "[javascript]",
            "[ruby]",
            "[php]",
            "[perl]",
            "[dotnet]",
            "/bin/app"
        ]
        .map(of),
        [
            "cpython", "jvm", "v8js", "ruby", "php", "perl", "dotnet", "native"
        ]
    );
    assert_eq!(
        [&*frame("k:read"), &Frame::truncated()].map(frame_type),
        ["kernel", ""]
    );
}
