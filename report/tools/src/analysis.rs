//! What every tool is: a decoder that runs on every core, and a state machine that takes its events in time order.

use std::io::Write;

use anyhow::Result;
use perfpipe_common::{Cpu, Metadata, Pid, Tid, Timestamp};
use perfpipe_engine::model::{Moment, ThreadName, ThreadState};
use perfpipe_engine::{
    Catalog, Detail, Diagnostic, Engine, Found, Hit, InOrder, Loss, Merged, Naming, Needs, Scene, StackId,
    Timed, Visit, Visitor,
};

use crate::names::Names;
use crate::output::{Output, Warnings};

/// What a tool's frames tell apart.
pub(crate) const DETAIL: Detail = Detail { inlined: true, lines: false, exact: true };

/// The parallel half of a tool: it turns a sample into the few numbers that the tool needs.
pub trait Decoder: Sync {
    type Event: Send + Sync;

    /// Whether the tool reads this sample.
    fn wants(&self, hit: &Hit<'_>) -> bool;

    /// `None` if `raw` is too short for its format, which is counted.
    fn decode(&self, hit: &Hit<'_>, raw: &[u8]) -> Option<Self::Event>;

    /// How many frames of its callchain the event needs.
    fn depth(&self, event: &Self::Event) -> usize;
}

/// The serial half of a tool.
pub trait Analysis {
    /// Its parallel half.
    type Decoder: Decoder;

    /// Called before each batch, since a pipe may describe more events as it goes.
    fn decoder(&mut self, metadata: &Metadata) -> Result<Self::Decoder>;

    /// Each run follows the one before in time.
    fn consume(
        &mut self,
        run: Events<'_, <Self::Decoder as Decoder>::Event>,
        names: &Names<'_>,
        out: &mut Output<'_>,
    ) -> Result<()>;

    /// The next run may be long in coming, so what is held back should be written.
    fn pause(&mut self, _: &mut Output<'_>) -> Result<()> {
        Ok(())
    }

    /// Adds the tool's own warnings, and writes what is left to write.
    fn finish(self, warnings: &mut Warnings, names: &Names<'_>, out: &mut Output<'_>) -> Result<()>;
}

pub type Events<'a, E> = Merged<'a, Occurrence<E>>;

#[derive(Clone, Copy, Debug)]
pub struct Occurrence<E> {
    pub(crate) moment: Moment,
    pub(crate) cpu: Option<Cpu>,
    /// The thread that ran.
    pub(crate) pid: Pid,
    pub(crate) tid: Tid,
    pub(crate) name: ThreadName,
    pub(crate) stack: StackId,
    pub(crate) what: What<E>,
}

#[derive(Clone, Copy, Debug)]
pub enum What<E> {
    Event(E),
    /// So many records of this CPU's ring were lost just before, so nothing that began earlier may be paired.
    /// A count of zero marks where such a loss began.
    Lost(u64),
}

impl<E> Timed for Occurrence<E> {
    #[inline]
    fn moment(&self) -> Moment {
        self.moment
    }
}

impl<E> Occurrence<E> {
    #[inline]
    pub(crate) fn time(&self) -> Timestamp {
        self.moment.time
    }
}

impl<E> From<Loss> for Occurrence<E> {
    fn from(Loss { moment, cpu, task, count }: Loss) -> Occurrence<E> {
        let ((pid, tid), stack) = (task.unwrap_or((Pid::NONE, Tid::NONE)), StackId::EMPTY);
        Occurrence { moment, cpu, pid, tid, name: ThreadName::Unknown(tid), stack, what: What::Lost(count) }
    }
}

/// Runs a tool on a recording, and gives the warnings. It writes to `sink`, in perf's columns or as JSON.
pub fn analyse(
    engine: Engine,
    mut analysis: impl Analysis,
    sink: &mut (dyn Write + Send),
    is_json: bool,
) -> Result<Vec<String>> {
    // A pipe describes its tracepoints first, so a wrong input is refused before it is read.
    analysis.decoder(engine.metadata())?;
    let out = Output { sink, is_json, workers: engine.options.workers };
    let mut pass = Pass { analysis, out, catalog: Catalog::default() };
    let outcome = engine.in_order(Needs { detail: DETAIL, ..Needs::naming(Naming::Some) }, &mut pass)?;
    let mut warnings = Warnings(outcome.diagnostics().iter().map(Diagnostic::to_string).collect());
    let too_short = outcome.harvest.states.iter().sum();
    warnings.count(too_short, "events were left out, because they are shorter than their format");
    let (index, library, catalog) = (&outcome.index, &outcome.library, &outcome.harvest.catalog);
    let names = Names { metadata: &index.metadata, model: &index.model, library, catalog, scene: None };
    pass.analysis.finish(&mut warnings, &names, &mut pass.out)?;
    Ok(warnings.0)
}

struct Pass<'a, A> {
    analysis: A,
    out: Output<'a>,
    catalog: Catalog,
}

struct Decoding<D>(D);

impl<A: Analysis> InOrder for Pass<'_, A> {
    type Item = Occurrence<<A::Decoder as Decoder>::Event>;
    /// How many events were too short.
    type State = u64;
    type Visitor = Decoding<A::Decoder>;

    fn visitor(&mut self, metadata: &Metadata) -> Result<Self::Visitor> {
        self.analysis.decoder(metadata).map(Decoding)
    }

    fn extra_items(&self, scene: &Scene<'_>) -> Vec<Self::Item> {
        scene.beginnings_of_losses().into_iter().map(Occurrence::from).collect()
    }

    fn take(&mut self, events: Merged<'_, Self::Item>, scene: &Scene<'_>) -> Result<()> {
        scene.update(&mut self.catalog);
        let (index, library, catalog) = (scene.index, scene.library, &self.catalog);
        let names =
            Names { metadata: &index.metadata, model: &index.model, library, catalog, scene: Some(scene) };
        self.analysis.consume(events, &names, &mut self.out)
    }

    fn pause(&mut self, _: &Scene<'_>) -> Result<()> {
        self.analysis.pause(&mut self.out)
    }
}

impl<D: Decoder> Visitor for Decoding<D> {
    type State = Found<Occurrence<D::Event>, u64>;

    #[inline(always)]
    fn visit(&self, Found { items, state: too_short }: &mut Self::State, mut visit: Visit<'_, '_>) {
        if !visit.is_sample() {
            return items.extend(visit.rarely(|visit| visit.loss()).map(Occurrence::from));
        }
        // The callchain is read apart, so that the rest can stay in registers.
        let mut depth = 0;
        visit.whole_sample(
            #[inline(always)]
            |hit, _| {
                if self.0.wants(hit) {
                    let Some(event) = self.0.decode(hit, hit.raw()) else { return *too_short += 1 };
                    let (&ThreadState { pid, tid, name, .. }, cpu) = (hit.thread, hit.sample.origin.cpu);
                    depth = self.0.depth(&event);
                    let (stack, what) = (StackId::EMPTY, What::Event(event));
                    items.push(Occurrence { moment: hit.moment, cpu, pid, tid, name, stack, what });
                }
            },
        );
        if depth > 0
            && let Some(last) = items.last_mut()
        {
            visit.rarely(|mut visit| {
                visit.whole_sample(|hit, resolver| last.stack = resolver.stack_id(hit, depth))
            });
        }
    }
}
