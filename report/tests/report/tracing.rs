//! Made-up tracepoints for a [`Scene`].

use perfpipe_common::abi::{CpuMode, SampleFormat, context, event_type};
use perfpipe_common::records::SampleTail;
use perfpipe_common::{ByteOrder, FeatureId};

use crate::scene::{KERNEL, Scene};

/// The value of one field. Numbers are cut to the field's size.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    Number(i64),
    Bytes(&'a [u8]),
}

/// A name such as `sched:sched_wakeup`, C declarations such as `char comm[16]; int pid; __data_loc char[] name`, and a
/// print format. The fields are packed, so that no reader gets by with a real kernel's offsets.
pub type Declaration = (&'static str, &'static str, &'static str);

pub struct Traced {
    pub scene: Scene,
    declarations: Vec<Declaration>,
}

const COMMON: &str = "unsigned short common_type; unsigned char common_flags; unsigned char common_preempt_count; int common_pid";

/// Each field's declaration and size.
fn fields(declarations: &str) -> impl Iterator<Item = (&str, usize)> {
    COMMON.split(';').chain(declarations.split(';')).map(str::trim).filter(|field| !field.is_empty()).map(
        |field| {
            let sizes = [
                ("_loc ", 4),
                ("*", 8),
                ("long ", 8),
                ("64 ", 8),
                ("size_t ", 8),
                ("char ", 1),
                ("bool ", 1),
                ("u8 ", 1),
                ("short ", 2),
            ];
            let size = sizes.into_iter().find(|(word, _)| field.contains(word)).map_or(4, |(_, size)| size);
            let count =
                field.strip_suffix(']').map_or(1, |open| open.rsplit('[').next().unwrap().parse().unwrap());
            (field, size * count)
        },
    )
}

impl Traced {
    pub fn new(order: ByteOrder, declarations: &[Declaration]) -> Traced {
        let names: Vec<&str> = declarations.iter().map(|declaration| declaration.0).collect();
        let mut scene = Scene::with(order, &names);
        for mut event in std::mem::take(&mut scene.metadata.events).as_slice().iter().cloned() {
            event.attr.kind = event_type::TRACEPOINT;
            event.attr.config += 1;
            event.attr.sample_type |= SampleFormat::RAW;
            scene.metadata.events.push(event);
        }
        scene.period = 1;
        scene.metadata.features.set(FeatureId::TRACING_DATA, |out| {
            out.bytes(b"\x17\x08\x44tracing0.6\0").u8((order == ByteOrder::Big).into()).u8(8).u32(4096);
            out.bytes(b"header_page\0")
                .u64(0)
                .bytes(b"header_event\0")
                .u64(0)
                .u32(0)
                .u32(declarations.len() as u32);
            for (id, (name, declared, print_format)) in (1..).zip(declarations) {
                let (system, name) = name.split_once(':').unwrap();
                let (mut text, mut offset) = (format!("name: {name}\nID: {id}\nformat:\n"), 0);
                for (field, size) in fields(declared) {
                    let signed = u8::from(
                        ["int ", "long ", "short ", "pid_t ", "s64 "]
                            .iter()
                            .any(|word| field.starts_with(word)),
                    );
                    text += &format!("\tfield:{field};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n");
                    offset += size;
                }
                text += &format!("\nprint fmt: {print_format}\n");
                out.bytes(system.as_bytes()).u8(0).u32(1).u64(text.len() as u64).bytes(text.as_bytes());
            }
            out.zeros(16);
        });
        Traced { scene, declarations: declarations.to_vec() }
    }

    /// Makes the next record come at this time, in nanoseconds, and on this CPU.
    pub fn at(&mut self, time: u64, cpu: u32) -> &mut Self {
        (self.scene.time, self.scene.cpu) = (time - 1000, cpu);
        self
    }

    /// A sample of a single-threaded process, with a value for each declared field. `stack` has the leaf first.
    pub fn fire(&mut self, name: &str, pid: i32, values: &[Value<'_>], stack: &[u64]) -> &mut Self {
        self.scene.event = self.declarations.iter().position(|declaration| declaration.0 == name).unwrap();
        let layout: Vec<_> = fields(self.declarations[self.scene.event].1).collect();
        let common = [self.scene.event as i64 + 1, 0, 0, pid.into()].map(Value::Number);
        assert_eq!(layout.len(), common.len() + values.len(), "the fields of {name}");
        let order = self.scene.metadata.order();
        let number = |value: i64, size: usize| match order {
            ByteOrder::Little => value.to_le_bytes()[..size].to_vec(),
            ByteOrder::Big => value.to_be_bytes()[8 - size..].to_vec(),
        };
        let (mut raw, mut heap, fixed) =
            (Vec::new(), Vec::new(), layout.iter().map(|field| field.1).sum::<usize>());
        for ((field, size), value) in layout.into_iter().zip(common.iter().chain(values)) {
            match *value {
                Value::Number(value) => raw.extend(number(value, size)),
                Value::Bytes(bytes) if field.contains("_loc ") => {
                    let base = if field.starts_with("__rel_loc") { raw.len() + size } else { 0 };
                    raw.extend(number((bytes.len() << 16 | (fixed + heap.len() - base)) as i64, size));
                    heap.extend_from_slice(bytes);
                }
                Value::Bytes(bytes) => raw.extend(bytes.iter().chain(std::iter::repeat(&0)).take(size)),
            }
        }
        raw.append(&mut heap);
        raw.resize((raw.len() + 4).next_multiple_of(8) - 4, 0);
        let mut chain = Vec::new();
        for part in stack.chunk_by(|a, b| (*a >= KERNEL) == (*b >= KERNEL)) {
            chain.push(if part[0] >= KERNEL { context::KERNEL } else { context::USER });
            chain.extend(part);
        }
        let (ip, tail) =
            (stack.first().copied().unwrap_or(KERNEL), SampleTail { raw: &raw, ..SampleTail::default() });
        self.scene.raw_sample(pid, pid, CpuMode::Kernel, ip, &chain, &tail);
        self
    }
}
