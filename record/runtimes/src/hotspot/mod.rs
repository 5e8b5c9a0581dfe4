//! HotSpot 17 and later. Java's frames are on the native stack, so the sample's copy has them. What they mean is
//! read from the JVM, where it changes slowly.

mod code_cache;
mod methods;
mod tables;
mod walk;

use std::sync::Arc;
use std::time::{Duration, Instant};

use code_cache::CodeCache;
use methods::Methods;
use perfpipe_common::Pid;
use perfpipe_common::records::{Language, Observation};
use tables::{Fields, Tables};
use walk::Walk;

use crate::binary::Binary;
use crate::memory::{Pointer, View};
use crate::names::Names;
use crate::runtime::{Reader, Recogniser, Runtime, unknown};
use crate::sample::Sample;

pub const RECOGNISER: Recogniser = Recogniser { symbols: &["gHotSpotVMStructs", "gHotSpotVM"], recognise };
const OLDEST: u64 = 17;
/// Code is freed only some collections after its last use, so what was seen this recently is still there.
const RECHECK_AFTER: Duration = Duration::from_millis(50);
/// How the JVM calls Java.
const MACHINERY: &str = "JavaCalls:: jni_invoke_ jni_CallStatic thread_entry JavaThread::thread_main_inner Thread::call_run \
                         thread_native_entry ThreadJavaMain JavaMain JavaThread::run";

struct HotSpot(Arc<Binary>);

struct Process {
    binary: Arc<Binary>,
    bias: u64,
    tables: Option<Tables>,
    code: CodeCache,
    methods: Methods,
}

fn recognise(binary: Binary) -> Result<Box<dyn Runtime>, String> {
    let runtime: Box<dyn Runtime> = Box::new(HotSpot(Arc::new(binary)));
    cfg!(target_arch = "x86_64").then_some(runtime).ok_or_else(|| "Java on this kind of processor".to_owned())
}

impl Runtime for HotSpot {
    fn language(&self) -> Language {
        Language::new("Java", false, MACHINERY)
    }

    fn is_fleeting(&self) -> bool {
        false
    }

    fn reader(&self, _: Pid, bias: u64) -> Box<dyn Reader> {
        let (tables, code, methods) = Default::default();
        Box::new(Process { binary: Arc::clone(&self.0), bias, tables, code, methods })
    }
}

impl Reader for Process {
    fn observe(
        &mut self,
        sample: &Sample<'_>,
        memory: &mut View<'_>,
        names: &mut Names<'_>,
    ) -> Option<Observation> {
        if self.tables.is_none() {
            self.tables = Tables::read(&self.binary, self.bias, memory);
        }
        let mut fields = Fields { tables: self.tables.as_ref()?, memory };
        let mut variable = |name| fields.pointer(Pointer::NULL, name)?.non_null();
        let generated = variable("CodeCache::_low_bound")?..variable("CodeCache::_high_bound")?;
        sample.touches(&generated).then_some(())?;
        let call_stub = variable("StubRoutines::_call_stub_return_address")?;
        let version = fields.version()?;
        if version < OLDEST
            || fields
                .tables
                .any(["nmethod::_scopes_data_offset", "CompiledMethod::_scopes_data_begin"])
                .is_none()
        {
            names.note(&unknown(&format!("Java {version}")));
            return None;
        }
        let (code, methods, now) = (&mut self.code, &mut self.methods, Instant::now());
        let runs =
            Walk { sample, fields, names, code, methods, generated: generated.clone(), call_stub, now }
                .runs();
        Some(Observation {
            runs,
            generated: generated.start.into()..generated.end.into(),
            ..Observation::default()
        })
    }
}
