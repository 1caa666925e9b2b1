//! What a study shows, in words: which protection costs least, without a failure and with one.

use ftcore::Protocol;

use super::row::Row;
use crate::format::{overhead, time};

/// For the most ranks that `rows` have. They are in order of their ranks.
pub fn of(rows: &[Row]) -> String {
    let Some(last) = rows.last() else { return String::new() };
    let ranks = last.case.ranks;
    let protected = |failed: bool| {
        let is_rival = |row: &&Row| {
            row.case.ranks == ranks
                && row.case.protocol != Protocol::None
                && row.case.failure.is_some() == failed
        };
        rows.iter().filter(is_rival).collect::<Vec<_>>()
    };
    let on = format!("On {ranks} {}", if ranks == 1 { "rank" } else { "ranks" });
    match (verdict(&protected(false)), verdict(&protected(true))) {
        (Some(calm), Some(failed)) => {
            format!("{on} without a failure, {calm}. With a failure, {failed}.")
        }
        (Some(calm), None) => format!("{on} without a failure, {calm}."),
        (None, Some(failed)) => format!("{on} with a failure, {failed}."),
        (None, None) => format!("{on} only none was timed, so there is no protection to compare."),
    }
}

fn verdict(rivals: &[&Row]) -> Option<String> {
    let best = rivals.iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
    let cost = match best.timed_slowdown.zip(best.slowdown) {
        Some((timed, wall)) => format!(
            "{} on the timed part and {} on the whole command",
            overhead(timed),
            overhead(wall)
        ),
        None => format!("{} for the whole command", time(best.seconds)),
    };
    let mut doubts = Vec::new();
    let ties: Vec<_> = rivals.iter().filter(|row| best.ties.contains(&row.number)).collect();
    match ties[..] {
        [] => {}
        [tie] => doubts.push(format!("{} is within the noise of that", name(tie))),
        _ => doubts.push(format!("{} others are within the noise of that", ties.len())),
    }
    if best.few_checkpoints {
        doubts.push("it took too few checkpoints to show their cost".into());
    }
    let doubts =
        if doubts.is_empty() { String::new() } else { format!(" ({})", doubts.join("; ")) };
    let least = if rivals.len() > 1 { " least:" } else { "" };
    Some(format!("{} costs{least} {cost}{doubts}", name(best)))
}

/// One of several words is quoted, so that its commas are not the sentence's.
fn name(row: &Row) -> String {
    let variant = row.case.variant();
    if variant.contains(' ') { format!("“{variant}”") } else { variant }
}
