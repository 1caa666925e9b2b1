//! Tells the timings in a line of output from its results, by the words around them.

use ftcore_proto::printed::{Columns, TimingFilter};

/// The next number after one of these is a timing.
const LABELS: &str = "time times timing timer walltime runtime wtime cputime elapsed wall wallclock \
                      clock cpu took duration seconds secs rate speed performance throughput \
                      bandwidth latency eta date";
/// So is the number before one of these.
const UNITS: &str = "s sec secs second seconds ms msec us usec µs ns nsec milliseconds microseconds \
                     minutes hours cpu flops mflops gflops tflops mbps gbps";
/// And before a unit that ends in one of these.
const RATES: [&str; 7] = ["/s", "/sec", "/second", "/day", "/hour", "/ns", "/step"];

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

fn is_label(text: &str) -> bool {
    text.split(|c: char| !c.is_alphabetic()).any(|word| is_among(LABELS, word))
}

fn is_unit(text: &str) -> bool {
    let word = text.trim_matches(|c: char| !c.is_alphabetic() && c != '/');
    is_among(UNITS, word) || RATES.iter().any(|rate| word.ends_with(rate))
}

/// As in 12:30:59.
fn is_time_of_day(word: &str) -> bool {
    let is_number = |part: &&str| part.len() >= 2 && part.as_bytes()[0].is_ascii_digit();
    word.split(':').skip(1).filter(is_number).count() >= 2
}

fn cells(line: &str) -> Vec<&str> {
    if line.contains('|') { line.split('|').collect() } else { line.split_whitespace().collect() }
}

/// Knows timings by the English words and the units beside them.
pub struct EnglishTimings;

impl TimingFilter for EnglishTimings {
    fn columns_after(&self, columns: Columns, line: &str) -> Columns {
        if has_digit(line) || !line.chars().any(char::is_alphabetic) {
            return columns;
        }
        let cells = cells(line);
        let is_timed = |cell: &str| is_label(cell) || is_unit(cell);
        // Beside timings, a percentage is a share of them.
        let has_shares = cells.iter().any(|cell| is_timed(cell));
        let bits = cells.iter().zip(0..u32::BITS).map(|(cell, bit)| {
            u32::from(is_timed(cell) || has_shares && cell.contains('%')) << bit
        });
        Columns { count: cells.len() as u32, timed: bits.sum() }
    }

    fn results(&self, columns: Columns, line: &str) -> String {
        let mut cells = cells(line);
        if cells.len() == columns.count as usize {
            let timed =
                cells.iter_mut().zip(0..u32::BITS).filter(|(_, bit)| columns.timed >> bit & 1 == 1);
            for (cell, _) in timed {
                *cell = "";
            }
        }
        let words = cells.iter().flat_map(|cell| cell.split([' ', '\t', '\n', '=', ',']));
        let mut words = words.filter(|word| !word.is_empty()).peekable();
        let (mut kept, mut is_labelled) = (Vec::new(), false);
        while let Some(word) = words.next() {
            let Some(last_digit) = word.rfind(|c: char| c.is_ascii_digit()) else {
                is_labelled |= is_label(word) && !(kept.last() == Some(&"") && is_unit(word));
                kept.push(word);
                continue;
            };
            let is_timing = std::mem::take(&mut is_labelled)
                || is_label(word)
                || is_time_of_day(word)
                || is_unit(&word[last_digit + 1..])
                || words.peek().is_some_and(|next| !has_digit(next) && is_unit(next));
            kept.push(if is_timing { "" } else { word });
        }
        kept.join(" ")
    }
}
