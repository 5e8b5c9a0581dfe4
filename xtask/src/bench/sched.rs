//! The rows for `sched timehist` and `sched latency`.

use std::collections::HashSet;

use anyhow::Result;

use super::answer::Answer;
use super::arena::Arena;
use super::contest::Contest;
use super::job::Job;
use super::workloads::messages;

const EXACT: f64 = 0.0;

/// The perf that judges, and whether it can judge delays: perf 6.1 ignores `sched_waking` and preemption in them.
fn judge(arena: &Arena) -> (Job, bool) {
    arena.new_perf().map_or((arena.perf(), false), |perf| (perf, true))
}

pub fn timehist(arena: &Arena) -> Result<Contest> {
    let input = messages(arena)?;
    let timehist = |tool: Job| tool.args("sched -i").arg(input).args("timehist --no-call-graph");
    let (perf, knows_delays) = judge(arena);
    let (ours, right) = (timehist(arena.perfpipe()).read()?, timehist(perf).read()?);
    // A switch from another process is not recorded. perf then counts that one's time as the next thread's,
    // and perfpipe gives no times. Such lines are known by their time and CPU.
    let unpaired: HashSet<_> =
        runs(&ours).filter(|run| run[3..] == ["0.000"; 3]).map(|run| [run[0], run[1]]).collect();
    let answer = |text| -> Answer {
        let statement =
            |run @ [time, cpu, task, _, _, length]: [&str; 6]| match unpaired.contains(&[time, cpu]) {
                true => [time, cpu, task].join(" "),
                false if knows_delays => run.join(" "),
                false => [time, cpu, task, length].join(" "),
            };
        runs(text).map(|run| (statement(run), 1)).collect()
    };
    anyhow::ensure!(
        unpaired.len() < runs(&right).count() / 2,
        "most runs have no times, so too little can be compared"
    );
    answer(&ours).expect(&answer(&right), EXACT)?;
    Ok(Contest { ours: timehist(arena.perfpipe()), peers: arena.each_perf(timehist) })
}

/// The time, CPU, thread, wait, delay and run time of each line.
fn runs(text: &str) -> impl Iterator<Item = [&str; 6]> {
    let lines = text.lines().filter(|line| line.contains("messages["));
    lines.filter_map(|line| line.split_whitespace().collect::<Vec<_>>().try_into().ok())
}

pub fn latency(arena: &Arena) -> Result<Contest> {
    let input = messages(arena)?;
    let latency = |tool: Job| tool.args("sched -i").arg(input).arg("latency");
    let (perf, knows_delays) = judge(arena);
    let answer = |tool| -> Result<Answer> {
        let table = latency(tool).args(if knows_delays { "-p" } else { "" }).read()?;
        let rows = table.lines().filter(|row| row.trim_start().starts_with("messages:"));
        Ok(Answer::of_lines(
            rows.filter_map(|row| if knows_delays { Some(row) } else { row.split('|').nth(1) }),
        ))
    };
    answer(arena.perfpipe())?.expect(&answer(perf)?, EXACT)?;
    Ok(Contest { ours: latency(arena.perfpipe()), peers: arena.each_perf(latency) })
}
